"""Hugging Face's models, tiny and untrained, on batches as its tokenizers pad them."""

import pytest
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import TensorDataset

import hushgrad as hg
from support.gradients import assert_gradients, each_gradient

RANDOM = torch.Generator().manual_seed(0)
TEXTS = [torch.randint(1, 30, (length,), generator=RANDOM) for length in (5, 18, 5, 3, 5)]
LABELS = torch.tensor([0, 1, 1, 0, 1])


def padded(texts, side="right"):
    tokens = pad_sequence(texts, batch_first=True, padding_side=side)
    return hf.BatchEncoding({"input_ids": tokens, "attention_mask": (tokens > 0).long()})


def with_labels(batch):
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def bert(**options):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return hf.BertForSequenceClassification(hf.BertConfig(vocab_size=30, **sizes, **no_dropout, **options))


def gpt2():
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 20, "bos_token_id": 0, "eos_token_id": 0}
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=30, **sizes)).eval()


def lora(model, **options):
    return get_peft_model(model, LoraConfig(r=2, init_lora_weights=False, **options))


def classified(model, people=([0], [1], [2], [3], [4])):
    """From rows that keep the padding of the whole site."""
    batch = padded(TEXTS)
    return (model(**{k: v[rows] for k, v in batch.items()}, labels=LABELS[rows]).loss for rows in people)


def of_logits(outputs, labels):
    return cross_entropy(outputs.logits, labels)


BATCH = padded(TEXTS)
ITEMS = [{"input_ids": text.tolist(), "attention_mask": [1] * len(text)} for text in TEXTS]
# The loss, the inputs, the targets and the collate function.
FORMS = {
    "encoding": (of_logits, BATCH, LABELS, None),
    "own loss": (None, BATCH, LABELS, None),
    "on the left": (None, {**padded(TEXTS, "left"), "labels": LABELS}, None, None),
    "not padded": (None, {key: [item[key] for item in ITEMS] for key in ITEMS[0]}, LABELS.tolist(), None),
    "tuples": (of_logits, TensorDataset(*BATCH.values(), LABELS), None, None),
    "collated": (None, TEXTS, LABELS, padded),
}


@pytest.mark.parametrize("name", FORMS)
def test_bert_with_lora(name):
    model = lora(bert(), task_type="SEQ_CLS")
    loss, inputs, targets, collate = FORMS[name]
    update = hg.person_gradients(model, loss, inputs, targets, collate=collate)
    assert_gradients(model, update, classified(model), together=True)


@pytest.mark.parametrize("name", ["encoding", "not padded", "collated"])
def test_a_person_with_texts_of_several_lengths(name):
    model, (loss, inputs, targets, collate) = bert(), FORMS[name]
    update = hg.person_gradients(model, loss, inputs, targets, collate=collate, people=list("abbaa"))
    assert_gradients(model, update, classified(model, ([0, 3, 4], [1, 2])), together=True)


@pytest.mark.parametrize("batch_size", [None, 1])
def test_all_of_bert(batch_size):
    model = bert()
    update = hg.person_gradients(model, None, BATCH, LABELS, batch_size=batch_size)
    assert_gradients(model, update, classified(model), together=batch_size is None)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_rows_of_a_public_width_keep_their_padding(attention):
    model = bert(attn_implementation=attention)
    update = hg.person_gradients(model, None, BATCH, LABELS, padded_to=18)
    assert_gradients(model, update, classified(model), together=True)
    with pytest.raises(ValueError, match="`padded_to` is 16"):
        hg.person_gradients(model, None, BATCH, LABELS, padded_to=16)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    model = bert()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_gradients(model, hg.person_gradients(model, None, BATCH, LABELS), classified(model))


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("adapted", [False, True])
def test_gpt2_with_its_tied_head(adapted, batch_size):
    model, batch = lora(gpt2(), fan_in_fan_out=True) if adapted else gpt2(), with_labels(BATCH)
    update = hg.person_gradients(model, None, batch, batch_size=batch_size)
    losses = (model(**{key: column[[row]] for key, column in batch.items()}).loss for row in range(5))
    assert_gradients(model, update, losses, together=batch_size is None)


@pytest.mark.parametrize("answers", [TEXTS[::-1], [text[:4] for text in TEXTS]])
def test_a_decoders_labels_have_a_length_of_their_own(answers):
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=30, decoder_start_token_id=0, **sizes)
    ).eval()
    update = hg.person_gradients(model, None, BATCH, with_labels(padded(answers))["labels"], batch_size=1)
    losses = (
        model(text[None], labels=answer[None]).loss for text, answer in zip(TEXTS, answers, strict=True)
    )
    assert_gradients(model, update, losses)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_longer_text_changes_no_digit_of_anyone_elses_gradient(side):
    model, found = gpt2(), []
    for texts in TEXTS[:1], TEXTS:
        update = hg.person_gradients(model, None, with_labels(padded(texts, side)), batch_size=1)
        found.append(each_gradient(model, update, [0]))
    assert (found[0] == found[1]).all()


def test_a_branch_on_the_mask_is_taken_as_each_persons_own_mask_says():
    class Branching(torch.nn.Embedding):
        def forward(self, input_ids, attention_mask):
            outputs = super().forward(input_ids).sum(1)
            return -outputs if attention_mask.sum() == 3 else outputs

    model = Branching(30, 2)
    update = hg.person_gradients(model, cross_entropy, BATCH, LABELS, padded_to=18)
    losses = (cross_entropy(model(*(each[[i]] for each in BATCH.values())), LABELS[[i]]) for i in range(5))
    assert_gradients(model, update, losses)


def test_targets_that_go_on_past_the_mask_are_not_cut():
    model, labels = gpt2(), torch.arange(18).expand(5, 18)
    with pytest.raises(ValueError, match="targets go on"):
        hg.person_gradients(model, None, BATCH, labels)


def test_a_loss_that_is_given_the_whole_output_is_refused():
    with pytest.raises(ValueError, match="not SequenceClassifierOutput"):
        hg.person_gradients(bert(), cross_entropy, BATCH, LABELS)
