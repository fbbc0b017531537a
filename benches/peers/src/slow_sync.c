/* Preloaded into a sample's process, this adds SYNC_DELAY_MICROS to each sync, as slow flash does. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long delayed(long result) {
    if (result >= 0) usleep(atoi(getenv("SYNC_DELAY_MICROS")));
    return result;
}

int fsync(int file) { return delayed(syscall(SYS_fsync, file)); }

int fdatasync(int file) { return delayed(syscall(SYS_fdatasync, file)); }

/* LMDB's second sync is a write to a file that it has opened with O_DSYNC. */
ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset) {
    long written = syscall(SYS_pwrite64, file, bytes, length, offset);
    return fcntl(file, F_GETFL) & O_DSYNC ? delayed(written) : written;
}
