/* Makes flock behave as on a cluster's file system. FLOCK_BEHAVIOUR chooses how:
 *
 *   missing     Lustre mounted with noflock: every call fails.
 *   node-local  Lustre with localflock, or NFS with nolock, if each process is on its own node.
 *   nfs         An exclusive lock needs a file that is open for writing.
 *
 * rattler makes its system calls without the C library. To reach it too, set FLOCK_FOLDER. The
 * kernel then turns each flock call into a signal, and only the files in that folder are affected.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LET_THROUGH 0x5eed /* As a third argument of flock, this passes the kernel's filter. */

static const char *behaviour = "", *folder;

static int is_affected(int descriptor) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return !folder || (readlink(link, path, sizeof path - 1) > 0 && strstr(path, folder) == path);
}

static int is_read_only_file(int descriptor) {
    struct stat status;
    int access = fcntl(descriptor, F_GETFL) & O_ACCMODE;
    return access == O_RDONLY && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

static int fail_with(int error) {
    errno = error;
    return -1;
}

int flock(int descriptor, int operation) {
    if (is_affected(descriptor)) {
        if (!strcmp(behaviour, "missing"))
            return fail_with(ENOSYS);
        if (!strcmp(behaviour, "node-local"))
            return 0;
        if (!strcmp(behaviour, "nfs") && (operation & LOCK_EX) && is_read_only_file(descriptor))
            return fail_with(EBADF);
    }
    return syscall(SYS_flock, descriptor, operation, LET_THROUGH);
}

static void answer_system_call(int signal, siginfo_t *details, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RAX] = flock(registers[REG_RDI], registers[REG_RSI]) ? -errno : 0;
}

static void catch_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LET_THROUGH, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    struct sigaction action = {.sa_sigaction = answer_system_call, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        abort();
}

__attribute__((constructor)) static void start(void) {
    behaviour = getenv("FLOCK_BEHAVIOUR") ?: "";
    folder = getenv("FLOCK_FOLDER");
    if (folder)
        catch_system_calls();
}
