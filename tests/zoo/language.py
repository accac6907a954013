"""Decoder-only, encoder-only and encoder-decoder language models."""

from functools import partial

from tests.zoo.architecture import architecture
from tests.zoo.tasks import (
    CLASSES,
    VOCABULARY,
    Text,
    hugging_face,
    labelled_sentences,
    sentences,
    tagged_sentences,
    translations,
)

TEXT = ("input_ids", "attention_mask", "labels")
decoder = partial(architecture, "Decoder-only", "transformers", sentences, lr=0.05, lengths=(TEXT,))
encoder = partial(architecture, "Encoder-only", "transformers", lr=0.05, lengths=(TEXT,))
encoder_decoder = partial(
    architecture, "Encoder-decoder", "transformers", translations, lr=0.05, lengths=(TEXT[:2], TEXT[2:])
)

TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
SIZES = TOKENS | {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
BLOCKS = SIZES | {"intermediate_size": 24, "max_position_embeddings": 32}


@decoder(microbatches=4)
def gpt2():
    return Text(hugging_face("GPT2LMHeadModel", **TOKENS, n_layer=2, n_embd=16, n_head=2, n_positions=32))


@decoder()
def llama():
    return Text(hugging_face("LlamaForCausalLM", **BLOCKS, num_key_value_heads=1))


@decoder(stages=2)
def gpt_neox():
    return Text(hugging_face("GPTNeoXForCausalLM", **BLOCKS))


@decoder()
def gemma2():
    return Text(
        hugging_face("Gemma2ForCausalLM", **BLOCKS, num_key_value_heads=1, head_dim=8, sliding_window=4)
    )


@decoder(stages=2)
def opt():
    # Training mode draws a number to decide on skipping each layer, a branch that no exporter keeps.
    return Text(hugging_face("OPTForCausalLM", **SIZES, ffn_dim=24, max_position_embeddings=32)).eval()


@encoder(sentences, microbatches=4)
def bert():
    return Text(hugging_face("BertForMaskedLM", **BLOCKS))


@encoder(tagged_sentences)
def roberta():
    return Text(hugging_face("RobertaForTokenClassification", **BLOCKS, num_labels=CLASSES))


@encoder(labelled_sentences, stages=2)
def distilbert():
    sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, "max_position_embeddings": 32}
    return Text(hugging_face("DistilBertForSequenceClassification", **TOKENS, **sizes, num_labels=CLASSES))


@encoder(labelled_sentences)
def albert():
    return Text(
        hugging_face("AlbertForSequenceClassification", **BLOCKS, embedding_size=8, num_labels=CLASSES)
    )


@encoder_decoder()
def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    return Text(hugging_face("T5ForConditionalGeneration", **TOKENS, **sizes, decoder_start_token_id=0))


@encoder_decoder(stages=2, unmarked_buffers=("model.final_logits_bias",))
def bart():
    model = hugging_face(
        "BartForConditionalGeneration",
        **TOKENS,
        d_model=16,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=24,
        decoder_ffn_dim=24,
        max_position_embeddings=32,
    )
    return Text(model).eval()  # For the same reason as OPT.
