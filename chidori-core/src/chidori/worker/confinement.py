"""Has the Linux kernel refuse a worker what the guard only asks it not to do."""

import errno
import os
import sys

_REFUSED_CALLS = (
    "socket connect bind listen accept accept4 io_uring_setup "
    "execve execveat fork vfork ptrace process_vm_readv process_vm_writev pidfd_getfd "
    "pidfd_send_signal tkill rt_sigqueueinfo rt_tgsigqueueinfo "
    "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat truncate utime utimes utimensat "
    "futimesat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr "
    "mount umount2 unshare setns bpf init_module finit_module reboot"
)
_CLONE_THREAD = 0x10000
_TIOCSTI = 0x5412


def confine() -> None:
    """No sockets, no new processes, no signals to others and no writes, for good."""
    if sys.platform != "linux":
        return
    import landlock
    import pyseccomp as seccomp

    access = landlock.FSAccess
    reading = access.READ_FILE | access.READ_DIR
    ruleset = landlock.Ruleset()
    ruleset.allow("/", rules=reading)
    ruleset.allow(os.devnull, rules=access.READ_FILE | access.WRITE_FILE)
    ruleset.apply()

    refuse = seccomp.ERRNO(errno.EPERM)
    calls = seccomp.SyscallFilter(seccomp.ALLOW)
    for name in _REFUSED_CALLS.split():
        if (number := seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)) >= 0:
            calls.add_rule(refuse, number)
    for name in ("kill", "tgkill"):
        calls.add_rule(refuse, name, seccomp.Arg(0, seccomp.NE, os.getpid()))
    calls.add_rule(refuse, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, 0))
    calls.add_rule(refuse, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, _TIOCSTI))
    # Its flags cannot be inspected. On this error the C library falls back to `clone`.
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    calls.load()
