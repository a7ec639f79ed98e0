"""What a job tells its user, and what the user can do with it."""

import pytest

import onnx_models
from fleet import eventually
from tensormill import JobFailed, TensormillError

ROWS = [[1, 2, 3]]


def test_a_job_records_its_timings_worker_and_log(mill):
    status = (job := mill.infer("double", ROWS)).wait(30)

    assert (status.state, status.progress, status.attempts) == ("succeeded", 1, 1)
    assert status.created <= status.started <= status.finished
    assert status.worker in [worker.id for worker in mill.workers()]
    assert "Running the model." in [line.text for line in job.logs()]


def test_a_job_that_no_worker_can_take_says_so(fleet):
    job = fleet.client.infer("double", ROWS)

    assert "tensormill worker --role cpu" in job.status.blocked
    with pytest.raises(TimeoutError, match="No live worker serves the 'cpu' queue"):
        job.result(0.1)
    assert "No live worker" in fleet.cli("jobs", "show", job.id).stdout

    fleet.start_worker()
    assert job.wait(30).blocked is None


def test_higher_priority_runs_first_and_equals_in_order(fleet):
    jobs = [fleet.client.infer("double", ROWS, priority=p) for p in (0, -5, 7, 0, 100)]
    fleet.start_worker(threads=1)

    starts = [job.wait(30).started for job in jobs]

    assert sorted(range(5), key=starts.__getitem__) == [4, 2, 0, 3, 1]


def test_an_idempotency_key_gives_one_job(mill):
    first = mill.infer("double", ROWS, idempotency_key="nightly-1")
    first.wait(30)

    assert mill.infer("double", ROWS, idempotency_key="nightly-1").id == first.id
    with pytest.raises(TensormillError, match="something else") as raised:
        mill.infer("triple", ROWS, idempotency_key="nightly-1")
    assert raised.value.code == "conflict"


def test_a_retry_is_a_new_job_and_the_old_one_keeps_its_state(fleet):
    job = fleet.client.infer("double", ROWS)
    job.cancel()
    fleet.start_worker()

    again = job.retry()

    assert again.result(30).arrays()["y"].tolist() == [[2, 4, 6]]
    assert fleet.client.job(job.id).state == "cancelled"
    assert not again.cancel()
    with pytest.raises(TensormillError, match="neither failed nor been cancelled"):
        again.retry()


def test_jobs_chain_on_an_unfinished_conversion(mill, tmp_path):
    conversion = mill.convert(onnx_models.save("triple", tmp_path), max_error=2e-4)
    inference = mill.infer(conversion, ROWS)

    assert mill.predict(conversion, ROWS)["y"].tolist() == [[3, 6, 9]]
    assert inference.result(30).arrays()["y"].tolist() == [[3, 6, 9]]


def test_a_chained_job_fails_with_the_cause_of_the_one_it_needed(mill, tmp_path):
    (tmp_path / "notes.txt").write_text("not a model")
    inference = mill.infer(tmp_path / "notes.txt", ROWS)
    with pytest.raises(JobFailed) as raised:
        inference.result(30)
    assert raised.value.code == "unknown_format"


def test_cancelling_a_conversion_fails_its_dependents_and_retry_brings_back_both(fleet, tmp_path):
    conversion = fleet.client.convert(onnx_models.save("triple", tmp_path), name="never")
    inference = fleet.client.infer(conversion, ROWS)
    fleet.start_worker()
    assert "'convert' queue" in inference.status.blocked

    conversion.cancel()

    assert inference.status.error.code == "dependency_cancelled"
    assert "never" not in [model.name for model in fleet.client.models()]
    needed = fleet.client.job(inference.retry().status.after)
    assert (needed.state, needed.id != conversion.id) == ("queued", True)


def test_jobs_are_listed_newest_first_by_state_and_by_page(fleet):
    jobs = [fleet.client.infer("double", ROWS) for _ in range(5)]
    jobs[1].cancel()
    newest_first = [job.id for job in reversed(jobs)]

    page = fleet.http("GET", "/v1/jobs?limit=3").json()
    rest = fleet.http("GET", f"/v1/jobs?limit=3&before={page['next']}").json()

    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == newest_first
    assert rest["next"] is None
    assert [job.id for job in fleet.client.jobs("cancelled")] == [jobs[1].id]


def test_deleting_a_job_removes_it_and_its_results(mill):
    (job := mill.infer("double", ROWS)).wait(30)
    job.delete()
    with pytest.raises(TensormillError, match="no job"):
        mill.job(job.id)


def test_history_expires_without_leaving_keys_but_results_stay(new_fleet):
    fleet = new_fleet(job_history_seconds=1)
    fleet.start_worker()
    (job := fleet.client.infer("double", ROWS)).wait(30)

    eventually(lambda: not fleet.redis.keys("*job_*") and not fleet.redis.keys("*:index:*"))

    assert fleet.client.job(job.id).result().arrays()["y"].tolist() == [[2, 4, 6]]


def test_waiting_is_one_request_that_the_server_holds(fleet):
    job = fleet.client.infer("double", ROWS)
    transport, sent = fleet.client.session.transport, []
    send = transport.send
    transport.send = lambda url, request: sent.append(request.path) or send(url, request)

    with pytest.raises(TimeoutError):
        job.wait(1)

    assert len(sent) <= 2


def test_a_full_queue_refuses_more_jobs(new_fleet):
    fleet = new_fleet(max_open_jobs=1)
    impatient = type(fleet.client)(fleet.url, fleet.token, patience=0)
    impatient.infer("double", ROWS)
    with pytest.raises(TensormillError, match="limit of 1 unfinished") as raised:
        impatient.infer("double", ROWS)
    assert raised.value.retryable
