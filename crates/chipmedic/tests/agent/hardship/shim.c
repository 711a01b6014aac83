/* Preloaded into one agent and its children, which alone get another wall clock or a full disk.
 * The files that steer it are in the folder that SHIM names. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long number_in(const char *name) {
  char path[4096], text[32] = "";
  int before = errno;
  snprintf(path, sizeof path, "%s/%s", getenv("SHIM"), name);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    if (read(file, text, sizeof text - 1) < 0) abort();
    close(file);
  }
  errno = before;
  return atol(text);
}

/* Gives up root's right to ignore a file's mode. */
__attribute__((constructor)) static void obey_modes(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct sets[2];
  if (syscall(SYS_capget, &header, sets) != 0) abort();
  if (!(sets[0].effective & 1u << CAP_DAC_OVERRIDE)) return;
  sets[0].effective &= ~(1u << CAP_DAC_OVERRIDE);
  if (syscall(SYS_capset, &header, sets) != 0) abort();
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  int outcome = syscall(SYS_clock_gettime, clock, time);
  if (outcome == 0 && clock == CLOCK_REALTIME) time->tv_sec += number_in("clock-offset");
  return outcome;
}

/* SQLite writes with nothing else. */
ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
  char link[64], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/node/state/") && number_in("disk-is-full")) {
    errno = ENOSPC;
    return -1;
  }
  return syscall(SYS_pwrite64, file, bytes, count, offset);
}

ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
  return pwrite64(file, bytes, count, offset);
}
