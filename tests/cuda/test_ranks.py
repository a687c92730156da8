from tests.distributed.launching import launch


def test_two_ranks_follow_the_cpu():
    done = launch(2, "-m", "tests.cuda.on_ranks")
    assert done.returncode == 0 and done.stdout.count("is done") == 2, done.stderr
