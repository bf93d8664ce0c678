/* The gate's own copy of its variables, which outlasts whatever the program does to its environment.
 *
 * We edit `environ` ourselves, because bash replaces setenv() with one that needs main() to have run.
 */
#include "gate.h"

#include <elf.h>

static char *settings[SETTING_COUNT]; /* each is "NAME=value" */

/* Mostly not from the heap, where a leak checker would report it as the program's. */
void *allocate(size_t size) {
  static _Alignas(16) char arena[16384];
  static size_t used;
  size = (size + 15) & ~(size_t)15;
  if (size <= sizeof arena - used) return arena + (used += size) - size;
  void *block = calloc(1, size);
  if (!block) _exit(126);
  return block;
}

char *copy_of(const char *text) { return strcpy(allocate(strlen(text) + 1), text); }

const char *variable(const char *name) {
  const char *value = value_in(environ, name);
  return value ? value : "";
}

char *setting_entry(enum variable which) { return settings[which]; }

const char *setting(enum variable which) { return settings[which] ? strchr(settings[which], '=') + 1 : ""; }

/* A setting that the program cannot see stays hidden. */
void set_variable(const char *name, const char *value) {
  char *entry = allocate(strlen(name) + strlen(value) + 2), **place = entry_for(environ, name);
  append(append(append(entry, name), "="), value);
  int is_setting = 0;
  for (int which = 0; which < SETTING_COUNT; which++)
    if (is(name, VARIABLE_NAMES[which])) settings[which] = entry, is_setting = 1;
  if (*place) *place = entry;
  else if (!is_setting) {
    size_t count = count_entries(environ);
    environ = memcpy(allocate((count + 2) * sizeof *environ), environ, count * sizeof *environ);
    environ[count] = entry;
  }
}

/* The program sees the environment that its parent meant it to have. */
void hide_what_we_added(void) {
  long added = number(value_in(environ, VARIABLE_NAMES[ADDED]));
  if (!added) return;
  char **old_end = environ + count_entries(environ);
  remove_entry(entry_for(environ, VARIABLE_NAMES[ADDED]));
  remove_entry(entry_for(environ, VARIABLE_NAMES[PADDING]));
  for (int which = 0; which < SETTING_COUNT; which++)
    if (added >> which & 1) remove_entry(entry_for(environ, VARIABLE_NAMES[which]));
  if (added >> PRELOAD & 1) {
    remove_from_list(environ, PRELOAD, setting(LIBRARY));
    remove_from_list(environ, PRELOAD, setting(SPARE_LIBRARY));
  }
  if (added >> AUDIT & 1) remove_from_list(environ, AUDIT, setting(AUDIT_LIBRARY));
  if (added >> ASAN & 1) remove_from_list(environ, ASAN, ASAN_OPTION);
  /* Some programs look for the kernel's auxiliary vector right after the environment. Its entries
   * are pairs, so the gap becomes entries that mean nothing. */
  char **end = environ + count_entries(environ);
  if ((old_end - end) % 2 == 0)
    while (end < old_end) *++end = (char *)AT_IGNORE;
}

/* Returns whether this process belongs to a wrapped build, and has not been told to leave it. */
int load_settings(void) {
  for (int which = 0; which < SETTING_COUNT; which++) {
    const char *entry = *entry_for(environ, VARIABLE_NAMES[which]);
    settings[which] = entry ? copy_of(entry) : NULL;
  }
  return settings[SOCKET] && *setting(LIBRARY) == '/';
}
