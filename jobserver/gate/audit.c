/* Puts the gate back into a compiler whose launcher we cannot get into, and which has dropped
 * LD_PRELOAD. sccache's daemon does that.
 *
 * Such launchers pass LD_AUDIT on, and glibc loads the library that it names before any other.
 * This one runs a listed compiler again, with LD_PRELOAD mended and without itself. In any other
 * program it does nothing.
 * It uses no C library, so it does not matter which one the program has.
 */
#include <elf.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "names.h"

static long system_call(long which, long first, long second, long third, long fourth) {
#if defined(__x86_64__)
  register long r10 __asm__("r10") = fourth;
  __asm__ volatile("syscall" : "+a"(which) : "D"(first), "S"(second), "d"(third), "r"(r10) : "rcx", "r11", "memory");
  return which;
#elif defined(__aarch64__)
  register long x8 __asm__("x8") = which, x0 __asm__("x0") = first;
  register long x1 __asm__("x1") = second, x2 __asm__("x2") = third, x3 __asm__("x3") = fourth;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
  return x0;
#else
#error "this library is optional, and knows only x86-64 and aarch64"
#endif
}

static unsigned long auxiliary_value(char **environment, unsigned long type) {
  for (unsigned long *pair = (unsigned long *)(environment + count_entries(environment) + 1); *pair; pair += 2)
    if (*pair == type) return pair[1];
  return 0;
}

static int is_script(const char *path) {
  char start[2] = {0, 0};
  long fd = system_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY, 0);
  system_call(SYS_read, fd, (long)start, 2, 0);
  system_call(SYS_close, fd, 0, 0, 0);
  return start[0] == '#' && start[1] == '!';
}

/* The kernel has put a script's interpreter, and perhaps an option for it, before its path. */
static char **arguments_as_given(char **argv, const char *path) {
  if (!is_script(path)) return argv;
  for (char **word = argv + 1, *rest; *word; word++)
    if ((rest = after(*word, path)) && !*rest) return word;
  return NULL;
}

/* valgrind and qemu make /proc/self/exe name their guest, but not its other spelling. */
static int runs_in_an_emulator(void) {
  char said[256], real[256];
  long said_size = system_call(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)said, sizeof said);
  long real_size = system_call(SYS_readlinkat, AT_FDCWD, (long)"/proc/thread-self/exe", (long)real, sizeof real);
  return real_size > 0 && (said_size != real_size || !begin_alike(said, real, (size_t)real_size));
}

__attribute__((constructor)) static void run_again(int argc, char **argv, char **environment) {
  const char *path = (const char *)auxiliary_value(environment, AT_EXECFN);
  if (!argc || !listed(value_in(environment, VARIABLE_NAMES[COMPILERS]), path)) return;
  /* With no AT_BASE the loader itself was the command. Running it again would leave that loader. */
  if (!auxiliary_value(environment, AT_BASE) || runs_in_an_emulator()) return;
  const char *library = value_in(environment, VARIABLE_NAMES[LIBRARY]);
  const char *self = value_in(environment, VARIABLE_NAMES[AUDIT_LIBRARY]);
  void *room[draft_size(environment, library, self) / sizeof(void *) + 1];
  struct draft draft = begin_draft(environment, room);
  remove_from_list(draft.entries, AUDIT, self);
  if (!self || has_item(value_in(draft.entries, VARIABLE_NAMES[AUDIT]), self)) return; /* or it would loop */
  if (library && !system_call(SYS_faccessat, AT_FDCWD, (long)library, R_OK, 0)) add_to_list(&draft, PRELOAD, library);
  if ((argv = arguments_as_given(argv, path)))
    system_call(SYS_execve, (long)path, (long)argv, (long)end_draft(&draft), 0);
}

/* Zero tells the loader to unload us, but glibc before 2.30 crashes on it. Version 2 came in 2.35. */
__attribute__((visibility("default"))) unsigned la_version(unsigned version) { return version < 2 ? version : 0; }
