"""A Trainer script for text classification, with the class changed and `parallel=` added."""

import random
from typing import Any

import transformers as hf
from datasets import Dataset

import baton
from examples.tracking import log_to_mlflow, options_of, print_logged

MODEL = "distilbert/distilbert-base-uncased"
THINGS = ("film", "meal", "hotel", "concert", "book", "lecture", "journey")
OPINIONS = (("dull", "a waste of time", "worse than I feared"), ("lovely", "worth it", "better than I hoped"))


def reviews(count: int) -> Dataset:
    labels = random.choices((0, 1), k=count)
    texts = [f"The {random.choice(THINGS)} was {random.choice(OPINIONS[label])}." for label in labels]
    return Dataset.from_dict({"text": texts, "label": labels})


def accuracy(found: Any) -> dict[str, float]:
    return {"accuracy": float((found.predictions.argmax(-1) == found.label_ids).mean())}


def main() -> None:
    options = options_of(__doc__, steps=20)
    log_to_mlflow(options.out)
    hf.set_seed(0)
    tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
    data = reviews(400).map(lambda row: tokenizer(row["text"])).train_test_split(64)
    arguments = hf.TrainingArguments(
        options.out,
        max_steps=options.steps,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=10,
        report_to="mlflow",
    )
    trainer = baton.Trainer(
        hf.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2),
        arguments,
        train_dataset=data["train"],
        eval_dataset=data["test"],
        processing_class=tokenizer,
        compute_metrics=accuracy,
        parallel={"stages": 2},
    )
    trainer.train()
    trainer.save_model()
    print_logged("loss", "eval_accuracy")


if __name__ == "__main__":
    main()
