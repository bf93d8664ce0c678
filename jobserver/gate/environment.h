/* The variables that attach the gate to a process, and how to add them and take them out.
 *
 * audit.c has no C library, and spawn.c may run in a vfork child. So this file calls no function
 * and allocates nothing.
 */
#pragma once
#include <stddef.h>

enum variable {
  /* The gate's settings. launch.py sets them. */
  LIBRARY, SPARE_LIBRARY, AUDIT_LIBRARY, SOCKET, FIFO, RETURNS, JOB, SPAWNER,
  CLIENTS, PROGRAMS, LAUNCHERS, COMPILERS,
  /* Lists that other tools use too. Our item goes last. */
  PRELOAD, AUDIT, ASAN,
  /* A bit for each of the above that we added. The gate takes those out again before main(). */
  ADDED,
  /* Makes the number of added entries even: see hide_what_we_added. */
  PADDING,
  SETTING_COUNT = PRELOAD,
};

static const char VARIABLE_NAMES[][28] = {
    "JOBSERVER_GATE",           "JOBSERVER_GATE_SPARE",     "JOBSERVER_AUDIT",
    "JOBSERVER_SOCKET",         "JOBSERVER_FIFO",           "JOBSERVER_RETURNS",
    "JOBSERVER_JOB",            "JOBSERVER_SPAWNER",        "JOBSERVER_GATE_CLIENTS",
    "JOBSERVER_GATE_PROGRAMS",  "JOBSERVER_GATE_LAUNCHERS", "JOBSERVER_GATE_COMPILERS",
    "LD_PRELOAD",               "LD_AUDIT",                 "ASAN_OPTIONS",
    "JOBSERVER_ADDED",          "JOBSERVER_PADDING",
};

static inline size_t length_of(const char *text) {
  const char *end = text;
  while (end && *end) end++;
  return (size_t)(end - text);
}

/* What follows `prefix` in `text`, or NULL if it starts otherwise. */
static inline char *after(const char *text, const char *prefix) {
  while (*prefix && *text == *prefix) text++, prefix++;
  return *prefix ? NULL : (char *)text;
}

static inline char *append(char *end, const char *text) {
  while ((*end = *text++)) end++;
  return end;
}

/* strtol would do, but new glibc headers redirect it to a symbol that old ones lack. */
static inline long number(const char *text) {
  long value = 0;
  while (text && *text >= '0' && *text <= '9' && value < 100000000) value = value * 10 + (*text++ - '0');
  return value;
}

/* The entry for `name`, or else the NULL that ends the environment. */
static inline char **entry_for(char *const *environment, const char *name) {
  for (char *rest; *environment; environment++)
    if ((rest = after(*environment, name)) && *rest == '=') break;
  return (char **)environment;
}

static inline char *value_in(char *const *environment, const char *name) {
  char *entry = *entry_for(environment, name);
  return entry ? entry + length_of(name) + 1 : NULL;
}

static inline size_t count_entries(char *const *environment) {
  size_t count = 0;
  while (environment[count]) count++;
  return count;
}

static inline int has_item(const char *list, const char *item) {
  for (const char *at = list, *rest; at && *at; at++)
    if ((at == list || at[-1] == ':' || at[-1] == ' ') && (rest = after(at, item)))
      if (!*rest || *rest == ':' || *rest == ' ') return 1;
  return 0;
}

/* In place, because Go and musl programs read the array that the kernel made. */
static inline void remove_entry(char **entry) {
  for (; *entry; entry++) entry[0] = entry[1];
}

/* Undoes `add_to_list`, unless something has changed the end of the list since. */
static inline void remove_from_list(char **environment, enum variable list, const char *item) {
  char *value = value_in(environment, VARIABLE_NAMES[list]);
  size_t whole = length_of(value), ours = length_of(item);
  if (!ours || whole < ours || !after(value + whole - ours, item)) return;
  if (whole == ours) remove_entry(entry_for(environment, VARIABLE_NAMES[list]));
  else if (value[whole - ours - 1] == ':') value[whole - ours - 1] = '\0';
}

/* A copy of an environment that is being added to. */
struct draft {
  char **entries, *text;
  long added;
  int new_entries;
};

static inline size_t most_entries(char *const *environment) { return count_entries(environment) + PADDING + 2; }

/* The bytes of room that its maker must provide. */
static inline size_t draft_size(char *const *environment, const char *library, const char *audit) {
  size_t size = most_entries(environment) * sizeof *environment + 256 + length_of(library) + length_of(audit);
  for (int list = PRELOAD; list < ADDED; list++) size += length_of(value_in(environment, VARIABLE_NAMES[list]));
  return size;
}

static inline struct draft begin_draft(char *const *environment, void *room) {
  char **entries = room;
  for (char **copy = entries, *const *entry = environment; (*copy++ = *entry++);) {}
  long added = number(value_in(entries, VARIABLE_NAMES[ADDED]));
  return (struct draft){entries, (char *)(entries + most_entries(environment)), added, 0};
}

static inline void put_entry(struct draft *draft, enum variable variable, char *entry) {
  char **place = entry_for(draft->entries, VARIABLE_NAMES[variable]);
  if (!*place) place[1] = NULL, draft->new_entries++;
  *place = entry;
  if (variable < ADDED) draft->added |= 1L << variable;
}

static inline void add_to_list(struct draft *draft, enum variable list, const char *item) {
  char *entry = draft->text, *old = value_in(draft->entries, VARIABLE_NAMES[list]);
  if (!*item || has_item(old, item)) return;
  char *end = append(append(entry, VARIABLE_NAMES[list]), "=");
  if (old) end = append(append(end, old), ":");
  draft->text = append(end, item) + 1;
  put_entry(draft, list, entry);
}

static inline char **end_draft(struct draft *draft) {
  char *end = append(append(draft->text, VARIABLE_NAMES[ADDED]), "=");
  for (long place = 10000; place; place /= 10) *end++ = (char)('0' + draft->added / place % 10);
  *end = '\0';
  if (draft->added) put_entry(draft, ADDED, draft->text);
  if (draft->new_entries % 2) put_entry(draft, PADDING, "JOBSERVER_PADDING=");
  return draft->entries;
}
