"""The sampler's entry point, run as a script: launch.py OWNER_PID IDLE_SECONDS CHANNEL IMPORT_PATH...

As a script it never has the user's working directory ahead of the standard library,
where a `random.py` of theirs would break it.
"""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    package_home, *owner_paths = sys.argv[4:]
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    sys.path += owner_paths

    # The owner's copy of gpunb, wherever that is and whichever other one is installed.
    from importlib import machinery, util

    spec = machinery.PathFinder.find_spec("gpunb", [package_home])
    assert spec and spec.loader
    sys.modules["gpunb"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["gpunb"])

    from gpunb.recording.sampler import main

    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
