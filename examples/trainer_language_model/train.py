"""A Trainer script for causal language modelling, with the class changed and `parallel=` added."""

from pathlib import Path

import transformers as hf
from datasets import Dataset

import baton
from examples.tracking import log_to_mlflow, options_of, print_logged

MODEL = "distilbert/distilgpt2"
BLOCK = 64


def main() -> None:
    options = options_of(__doc__, steps=10)
    log_to_mlflow(options.out)
    hf.set_seed(0)
    tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
    text = "".join(page.read_text("utf-8") for page in sorted(Path(__file__).parents[2].glob("docs/*.md")))
    tokens = tokenizer(text, verbose=False)["input_ids"]
    blocks = [tokens[start : start + BLOCK] for start in range(0, len(tokens) - BLOCK, BLOCK)]
    data = Dataset.from_dict({"input_ids": blocks, "labels": blocks}).train_test_split(16)
    arguments = hf.TrainingArguments(
        options.out,
        max_steps=options.steps,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=5,
        report_to="mlflow",
    )
    trainer = baton.Trainer(
        hf.AutoModelForCausalLM.from_pretrained(MODEL),
        arguments,
        train_dataset=data["train"],
        eval_dataset=data["test"],
        parallel={"stages": 2},
    )
    trainer.train()
    trainer.save_model()
    print_logged("loss", "eval_loss")


if __name__ == "__main__":
    main()
