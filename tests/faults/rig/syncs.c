/* Preloaded into a node to spoil its syncs. Files in the folder $SYNC_ORDERS say how. */

#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *order(char *path, const char *name) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("SYNC_ORDERS"), name);
    return path;
}

static int is_segment(int fd) {
    char link[64], target[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, target, sizeof target);
    return length > 4 && memcmp(target + length - 4, ".seg", 4) == 0;
}

static int spoil(long call, int fd) {
    char path[PATH_MAX];
    if (access(order(path, "skip"), F_OK) == 0)
        return 0;
    if (access(order(path, "delay"), F_OK) == 0)
        usleep(10000);
    if (call == SYS_fdatasync && is_segment(fd) && unlink(order(path, "fail")) == 0) {
        errno = EIO;
        return -1;
    }
    return syscall(call, fd);
}

int fsync(int fd) { return spoil(SYS_fsync, fd); }

int fdatasync(int fd) { return spoil(SYS_fdatasync, fd); }
