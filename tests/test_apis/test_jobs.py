"""The runs of `cross-validate --jobs`, with small programs in place of the tools."""

import os
import signal
import sys
from pathlib import Path

import pytest
from support import command, last_error

from mmfewshot_ext.apis.jobs import Job, run_jobs
from mmfewshot_ext.errors import FewShotError

START = """
import os, pathlib, sys, time
def wait_for(name):
    end = time.time() + 60
    while not os.path.exists(name):
        assert time.time() < end
        time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job(name, code="", needs=None):
    return Job([sys.executable, "-S", "-c", START + code], Path("train", name, "done"), needs)


def test_jobs_run_side_by_side_and_after_what_they_need(capsys):
    first = job("first", "open('a', 'w'); wait_for('b'); print('a long log')")
    later = job("later", "assert os.path.exists('train/first/done')", needs=first)
    jobs = [first, later, job("second", "open('b', 'w'); wait_for('a')")]
    run_jobs(jobs, 2, os.environ)
    output = capsys.readouterr().out
    assert "(3 of 3)" in output and "a long log" not in output
    assert Path("train/first/output.log").read_text().endswith("a long log\n")
    run_jobs(jobs, 2, os.environ)
    assert capsys.readouterr().out == ""


def test_a_failure_is_shown_and_starts_nothing_more(capsys):
    broken = job("broken", "open('a', 'w'); sys.exit('error: ' + 'the cause')")
    jobs = [broken, job("begun", "wait_for('a')"), job("later", needs=broken)]
    with pytest.raises(FewShotError, match="train/broken failed"):
        run_jobs(jobs, 2, os.environ)
    assert "error: the cause" in capsys.readouterr().out
    assert [each.marker.exists() for each in jobs] == [False, True, False]


def test_ctrl_c_stops_every_job():
    begin = "pathlib.Path('{0}.tmp').write_text(str(os.getpid())); os.rename('{0}.tmp', '{0}'); "
    interrupt = f"wait_for('a'); time.sleep(0.2); os.kill({os.getpid()}, {int(signal.SIGINT)}); "
    jobs = [
        job("a", begin.format("a") + "time.sleep(60)"),
        job("b", begin.format("b") + interrupt + "time.sleep(60)"),
    ]
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run_jobs(jobs, 2, os.environ)
    signal.signal(signal.SIGINT, usual)
    for name in "ab":
        with pytest.raises(ProcessLookupError):
            os.kill(int(Path(name).read_text()), 0)


def test_the_plan_shares_stage_1_and_the_cores(monkeypatch, capsys):
    def keep(jobs, at_once, env):
        planned.extend(jobs)
        raise FewShotError(f"{at_once} jobs with {env['OMP_NUM_THREADS']} threads")

    planned = []
    monkeypatch.setattr("mmfewshot_ext.apis.cross_validation.run_jobs", keep)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    line = "cross-validate", "bam_shapes", "dbam_shapes", "--folds", 1, "--seeds", 2
    options = dict(reader__num_images=80, train_dataloader__num_workers=0)
    assert command(*line, "--train-shots", 1, "--jobs", 8, **options) == 1
    assert last_error(capsys) == "error: 8 jobs with 2 threads"
    stage_1 = [each for each in planned if "--stage-1" in each.command]
    stage_2 = [each for each in planned if each.needs in stage_1]
    tests = [each for each in planned if each.needs in stage_2]
    assert (len(planned), len(stage_1), len(stage_2), len(tests)) == (14, 2, 4, 8)
