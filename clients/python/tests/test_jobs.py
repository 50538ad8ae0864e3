import asyncio
import os
import pickle
import signal
import sys

import pytest
import stook
from conftest import eventually
from stook import aio


def sh(script):
    return ["sh", "-c", script]


def test_a_job_starts_as_a_child_would_and_its_failure_is_told(workers):
    script = 'echo "$0" $SEED $PWD; [ "$PATH" = "$1" ] && echo trouble >&2; exit 7'
    job = stook.run([*sh(script), "a; $b", os.environ["PATH"]], name="j", env={"SEED": "é"})
    assert job.wait() == 7
    assert {(line.text, line.stderr) for line in job.follow()} == {
        (f"a; $b é {workers.folder}", False),
        ("trouble", True),
    }
    status = pickle.loads(pickle.dumps(stook.get_job("j"))).status()
    assert (status.state, status.exit_status, status.attempt, status.array) == ("FAILED", 7, 1, None)
    assert status.ranks[0].exit_status == 7 and "trouble" in status.ranks[0].last_lines
    with pytest.raises(stook.JobFailed, match="status 7") as failure:
        job.wait(check=True)
    assert failure.value.exit_status == 7 and "trouble" in str(failure.value)


def test_lines_come_whole_from_ranks_that_write_at_once(workers):
    script = r"printf '%s \303' $RANK; sleep 0.3; printf '\251\n\nno end'"
    job = stook.run(sh(script), [{"CPU": 1}] * 3, "STRICT_PACK")
    lines = list(job.follow())
    for rank in range(3):
        assert [line.text for line in lines if line.rank == rank] == [f"{rank} é", "", "no end"]
    assert job.logs(rank=2) == "2 é\n\nno end\n"


def test_a_timeout_ends_nothing_and_a_with_block_does(workers):
    with stook.run(sh("echo $$; exec sleep 60")) as job:
        pid = int(next(job.follow()).text)
        with pytest.raises(stook.JobTimeout):
            job.wait(0.1)
        assert job.status().state == "RUNNING"
    assert job.status().state == "CANCELLED" and not os.path.exists(f"/proc/{pid}")


def test_a_job_outlives_the_process_that_submitted_it(workers):
    assert workers.script("stook.run(['sh', '-c', 'until [ -e go ]; do sleep 0.05; done'], name='j')").wait() == 0
    (workers.folder / "go").touch()
    assert stook.get_job("j").wait(30) == 0


def test_an_arrays_failed_indexes_run_again_and_then_what_follows(workers):
    command = sh("[ -e mended ] || [ $((STOOK_ARRAY_INDEX % 4)) != 0 ] && echo $STOOK_ARRAY_INDEX")
    first = stook.run(command, array=range(2, 11, 2))
    assert first.wait() == 1 and first.logs(array_index=6) == "6\n"
    progress = first.status().array
    assert (progress.total, progress.succeeded, progress.failed_indexes) == (5, 3, "4,8")
    (workers.folder / "mended").touch()
    again = stook.run(command, array=progress.unfinished_indexes)
    assert stook.run(["true"], after=again).wait(30) == 0
    assert sorted(again.logs().split()) == ["4", "8"]


def test_a_job_runs_in_one_bundle_of_a_group(workers):
    group = stook.placement_group([{"GPU": 2}] * 2, name="g")
    job = stook.run(["true"], in_group=group, in_bundles=1)
    assert job.wait(30) == 0 and [rank.node for rank in job.status().ranks] == [group.status().bundles[1].node]
    assert job.id in stook.placement_group_table()
    with pytest.raises(stook.NotFound, match="no command"):
        stook.get_job("g")


def test_a_warning_comes_before_the_limit(workers):
    source = "import signal, time; signal.signal(signal.SIGUSR1, lambda *_: print('warned')); time.sleep(60)"
    job = stook.run([sys.executable, "-c", source], max_runtime=4, warn_signal=(signal.SIGUSR1, 1))
    assert (job.wait(), job.logs(), job.status().state) == (124, "warned\n", "TIMED_OUT")


def test_asyncio_follows_many_jobs_at_once(workers):
    async def trial(number):
        async with await aio.run(sh(f"echo {number}; exit {number % 3}")) as job:
            return [line.text async for line in job.follow()], await job.wait(), await job.logs()

    async def main():
        return await asyncio.gather(*map(trial, range(20)))

    assert asyncio.run(main()) == [([str(number)], number % 3, f"{number}\n") for number in range(20)]


def test_a_follower_loses_no_line_to_a_restart_of_the_server(workers):
    job = stook.run(sh("echo 1; until [ -e go ]; do sleep 0.05; done; echo 2; touch done"))
    lines = job.follow()
    assert next(lines).text == "1"
    workers.server.kill()
    workers.server.wait()
    (workers.folder / "go").touch()
    eventually((workers.folder / "done").exists)
    workers.serve()
    assert [line.text for line in lines] == ["2"] and job.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"command": "python train.py"}, TypeError, "must be a list"),
        ({"command": []}, ValueError, "program"),
        ({"command": ["sleep", 1]}, TypeError, r"command\[1\]"),
        ({"env": {"SEED": 1}}, TypeError, "SEED"),
        ({"array": range(0)}, ValueError, "no index"),
        ({"array": 5}, TypeError, "range"),
        ({"array": range(10**9)}, ValueError, "1000000|1,000,000"),
        ({"after": "nothing"}, stook.NotFound, "nothing"),
        ({"lifetime": "detached"}, TypeError, "lifetime"),
    ],
)
def test_bad_input_is_refused_with_its_reason(cluster, arguments, error, message):
    with pytest.raises(error, match=message):
        stook.run(**{"command": ["true"]} | arguments)
    assert stook.placement_group_table() == {}
