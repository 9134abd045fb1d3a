// Preloaded by the cache's tests: opens below TINFORGE_CACHE_DIR fail with the errno in FAULT.
// FAULTY_OPENS is "all" or "writes".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <stdlib.h>
#include <string.h>

int open(const char* path, int flags, int mode) {
  const char* cache = getenv("TINFORGE_CACHE_DIR");
  const int spares_reads = strcmp(getenv("FAULTY_OPENS"), "writes") == 0;
  if (strncmp(path, cache, strlen(cache)) == 0 && !(spares_reads && (flags & O_ACCMODE) == 0)) {
    errno = atoi(getenv("FAULT"));
    return -1;
  }
  return ((int (*)(const char*, int, int))dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}
