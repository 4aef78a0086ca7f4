"""Other libraries' limits on threads reach ours."""

import joblib
import pytest
from judging import run_python


@pytest.mark.parametrize("imports", ["onepass as op, threadpoolctl", "threadpoolctl, onepass as op"])
def test_threadpoolctl_in_either_order(imports):
    source = f"""
        import threading, numpy as np, {imports}

        def workers_after_a_call():
            op.add(np.ones(1 << 20), 1)
            return sum(thread.name.removeprefix("onepass-").isdecimal() for thread in threading.enumerate())

        op.config(threads=3)
        assert [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "onepass"] == [3]
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            assert op.config().threads == 3
        with threadpoolctl.threadpool_limits(1):
            print(workers_after_a_call())
        with threadpoolctl.threadpool_limits(2, user_api="onepass"):
            print(workers_after_a_call())
        print(workers_after_a_call())
        assert type(threadpoolctl.__loader__) is type(op.__loader__)
    """
    assert run_python(source).split() == ["0", "1", "2"]


def test_joblibs_workers():
    source = """
        import joblib

        def threads():
            import onepass
            return onepass.config().threads

        print(*joblib.Parallel(n_jobs=2)(joblib.delayed(threads)() for _ in "ab"))
    """
    assert run_python(source).split() == [str(max(joblib.cpu_count() // 2, 1))] * 2
