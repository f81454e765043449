"""The script that starts a guard. With arguments, it guards one node of a cluster job: see nodes.py."""

import os
import sys
import types

if __name__ == "__main__":
    # The package's own __init__ would double the time that a start takes.
    package = sys.modules["samestep"] = types.ModuleType("samestep")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    from samestep.run import guard

    if sys.argv[1:]:
        from samestep.run import node_guard

        node_guard.run(sys.argv[1], sys.argv[2:])
    else:
        guard.fork_job(request := guard.read_request(), guard.report_to_launcher)
        guard.execute(request)
