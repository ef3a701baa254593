"""Checks a draft against its outline with an NLI model that Penline does not use."""

import functools
import re

import torch
lazy from transformers import AutoModelForSequenceClassification, AutoTokenizer

NLI_MODEL_NAME = "facebook/bart-large-mnli"
NAME_PREFIX = "name: "
SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?]) (?=[^a-z])")
TEMPLATES_BY_ATTRIBUTE = {
    "name": "There is a place called {name}.",
    "eat type": "{name} is a {value}.",
    "food": "{name} offers {value} food.",
    "price range": "{name} has a price range of {value}.",
    "customer rating": "{name} has a customer rating of {value}.",
    "area": "{name} is in the {value} area.",
    "near": "{name} is near {value}.",
    "family friendly": "{name} is {negation}family friendly.",
}


def verbalize_points(points):
    """Convert each of `points` to a sentence, which is the input that the NLI model expects."""
    entity_name = points[0].removeprefix(NAME_PREFIX)
    sentences = []
    for point in points:
        attribute, _, value = point.partition(": ")
        if template := TEMPLATES_BY_ATTRIBUTE.get(attribute):
            negation = "not " if value == "no" else ""
            sentences.append(template.format(name=entity_name, value=value, negation=negation))
        else:
            terminator = "" if point.endswith("?") else "."
            sentences.append(point[0].upper() + point[1:] + terminator)
    return sentences


@functools.cache
def load_nli_model():
    """Return the tokenizer and the model."""
    model = AutoModelForSequenceClassification.from_pretrained(NLI_MODEL_NAME, dtype=torch.bfloat16)
    return AutoTokenizer.from_pretrained(NLI_MODEL_NAME), model


@torch.inference_mode()
def predict_entailment(premises, hypotheses):
    """Return whether each premise entails the hypothesis at the same index."""
    tokenizer, model = load_nli_model()
    inputs = tokenizer(premises, hypotheses, padding=True, return_tensors="pt")
    label_ids = model(**inputs).logits.argmax(1)
    return (label_ids == model.config.label2id["entailment"]).tolist()


def check_hypotheses(hypotheses, sentences):
    """Return whether each hypothesis is entailed by the concatenated `sentences` or by one of them.

    Single sentences are tried too, because the model is unreliable on a long premise.
    """
    full_text = " ".join(sentences)
    predictions = predict_entailment([full_text] * len(hypotheses), hypotheses)
    for index, hypothesis in enumerate(hypotheses):
        if not predictions[index]:
            predictions[index] = any(predict_entailment(sentences, [hypothesis] * len(sentences)))
    return predictions


def evaluate_draft(title, points, draft):
    """Return the faithfulness metrics of `draft`.

    `covered` has a flag for each of `points`, `invented` lists the sentences that the outline does
    not entail, and `copied` is the fraction of sentences that repeat a point verbatim.
    """
    facts = verbalize_points(points)
    sentences = SENTENCE_BOUNDARY.split(draft)
    has_entity_name = points[0].startswith(NAME_PREFIX)
    subject = points[0].removeprefix(NAME_PREFIX) if has_entity_name else "It"
    resolved_sentences = [re.sub(r"^It\b", lambda _: subject, sentence) for sentence in sentences]
    premises = [f"{title}.", *facts] if title else facts
    support_flags = check_hypotheses(resolved_sentences, premises)
    unsupported_sentences = [
        sentence
        for sentence, is_supported in zip(sentences, support_flags, strict=True)
        if not is_supported
    ]
    copied_sentences = [sentence for sentence in sentences if sentence in facts]
    return {
        "covered": check_hypotheses(facts, resolved_sentences),
        "invented": unsupported_sentences,
        "copied": len(copied_sentences) / len(sentences),
    }
