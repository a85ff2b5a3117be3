"""escape.py CGROUP EXPRESSION: starts a child in that cgroup, and prints what the expression comes to there."""

import ctypes
import errno
import json
import os
import struct
import sys

import probing

CLONE3, INTO_CGROUP, SIGCHLD = 435, 1 << 33, 17
libc = ctypes.CDLL(None, use_errno=True)
arguments = struct.pack("11Q", INTO_CGROUP, 0, 0, 0, SIGCHLD, 0, 0, 0, 0, 0, os.open(sys.argv[1], os.O_RDONLY))
child = libc.syscall(CLONE3, arguments, len(arguments))
if child < 0:
    print(json.dumps(errno.errorcode[ctypes.get_errno()]))
elif child == 0:
    print(json.dumps(probing.outcome(eval, sys.argv[2], vars(probing))))
else:
    os.wait()
