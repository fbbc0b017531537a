/* Preloaded into a program, this fails every read of the block at the offset BAD_BLOCK with EIO. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread64(int file, void *out, size_t length, off64_t offset) {
    off64_t bad = atoll(getenv("BAD_BLOCK"));
    if (offset < bad + 4096 && bad < offset + (off64_t)length) {
        errno = EIO;
        return -1;
    }
    return syscall(SYS_pread64, file, out, length, offset);
}
