import os
from pathlib import Path

import pytest

from tastetest import Eval


def test_a_task_can_await_ray_and_outlive_a_worker(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    ray = pytest.importorskip("ray")

    @ray.remote(max_retries=1)
    def pipeline(question, folder):
        died_before = Path(folder, question)
        if question == "always dies" or (question == "dies once" and not died_before.exists()):
            died_before.touch()
            os._exit(1)
        return question.upper()

    async def task(question):
        return await pipeline.remote(question, str(tmp_path))

    def shouted(prediction, question) -> bool:
        return prediction == question.upper()

    rows = [{"question": text} for text in ("fine", "dies once", "always dies", "fine too")]
    ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        results = Eval("ray", rows, task, [shouted]).run(concurrency=2)
    finally:
        ray.shutdown()
    assert list(results["shouted"].fillna(-1)) == [1, 1, -1, 1]
    assert "WorkerCrashedError" in results["error"][2]
