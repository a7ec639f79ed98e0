"""GPT checkpoints and `generate` jobs, through the queue."""

import json
import pickle

import numpy as np
import pytest

from fleet import child_of
from tensormill import JobCancelled, JobFailed


@pytest.fixture(scope="module")
def recorded(data):
    return np.load(data / "cpm1_tiny.expected.npz")


@pytest.fixture(scope="module")
def gpt(mill, data):
    return mill.convert(data / "cpm1_tiny.pt", heads=2, name="tiny-gpt").result(120)


def split(recorded):
    ids = recorded["greedy_ids"][0].tolist()
    return ids[:-16], ids[-16:]


@pytest.mark.parametrize("target", ["onnx", "saved_model", "tflite"])
def test_a_checkpoint_gives_its_recorded_logits(mill, gpt, recorded, target):
    model = mill.convert(gpt, target).result(120)
    found = mill.predict(model, {"input_ids": recorded["input.input_ids"]})
    np.testing.assert_allclose(found["logits"], recorded["output.logits"], atol=2e-4)


def test_greedy_tokens_come_through_python_the_stream_and_the_cli(stack, mill, gpt, recorded):
    prompt, greedy = split(recorded)
    job = mill.generate(gpt, np.array(prompt), max_new_tokens=16)
    words = ("generate", "tiny-gpt", ",".join(map(str, prompt)), "--ids", "--max-new-tokens", 16)

    for _ in range(2):  # While it runs, and once it has ended.
        assert [token for piece in job.stream() for token in piece.token_ids] == greedy
    assert (job.result().token_ids, job.result().text) == (greedy, None)
    assert stack.cli(*words).stdout.split() == list(map(str, greedy))
    assert json.loads(stack.cli(*words, "--json").stdout)["completions"][0]["token_ids"] == greedy


def test_each_prompt_of_a_batch_gets_the_answer_that_it_would_get_alone(mill, gpt):
    prompts, options = [[5], [12, 7, 99], list(range(40))], {"temperature": 1.0, "seed": 7}
    alone = [mill.generate(gpt, prompt, **options).result(60).token_ids for prompt in prompts]
    assert mill.generate(gpt, prompts, **options).result(60).token_ids == alone


def test_a_prompt_past_the_context_is_refused_with_both_lengths(mill, gpt):
    with pytest.raises(JobFailed, match=r"129.*128"):
        mill.generate(gpt, [1] * 129).result(60)


def test_what_cannot_be_converted_or_generate_says_why(mill, data, tmp_path):
    (tmp_path / "model.pt").write_bytes(pickle.dumps({"weight": [1.0]}))
    for job, cause in [
        (mill.convert(tmp_path / "model.pt"), "is a pickle"),
        (mill.convert(data / "cpm1_tiny.pt"), "--heads"),
        (mill.generate("double", [1]), "cannot generate text"),
    ]:
        with pytest.raises(JobFailed, match=cause):
            job.result(60)


def test_a_downloaded_gpt_is_told_from_other_onnx(mill, gpt, tmp_path):
    with pytest.raises(JobFailed, match="a GPT that Tensormill wrote"):
        mill.generate(gpt.download(tmp_path), [1]).result(60)


def test_inspect_lists_the_tensors_without_the_head_count(mill, data):
    found = mill.inspect(data / "cpm1_tiny.pt")
    assert "input_embedding/weight" in [tensor.spec.name for tensor in found.tensors]
    assert {"onnx", "tflite"} <= set(found.targets)


MANY = [[number] for number in range(600)]


def test_cancelling_in_mid_stream_ends_the_stream(mill, gpt):
    job = mill.generate(gpt, MANY * 10, max_new_tokens=120)
    stream = job.stream()
    next(stream)

    assert job.cancel()

    with pytest.raises(JobCancelled):
        list(stream)


def test_a_stream_goes_on_after_a_crash_with_nothing_lost_or_repeated(gpt, fleet):
    worker = fleet.start_worker()
    job = fleet.client.generate(gpt, MANY[:200], max_new_tokens=100, temperature=1.0)
    streamed = [[] for _ in range(200)]

    for count, piece in enumerate(job.stream()):
        if count == 0:
            child_of(worker, "job_process").kill()
        streamed[piece.prompt] += piece.token_ids

    assert job.attempts == 2
    assert streamed == job.result().token_ids
    assert fleet.redis.keys("*:stream:*") == []
