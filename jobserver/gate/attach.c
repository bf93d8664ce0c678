/* Hands the gate down to each program that can load it and may lead to a compiler.
 *
 * No program sees the gate in its LD_PRELOAD, so none passes it on to where it does harm. It is
 * added here, for one child at a time, and that child's gate takes it out again.
 */
#include "gate.h"

static int attached;

void keep_attached(void) { attached = 1; }

/* Whether the command names a program in one of these lists. For an emulator, that is foreign. */
static int names_any(char *const *argv, enum variable first_list, enum variable last_list) {
  for (char *const *word = argv; word && *word; word++)
    for (enum variable list = first_list; list <= last_list; list++)
      if (listed(setting(list), *word) && (word == argv || linkage_of(*word, 1) != FOREIGN)) return 1;
  return 0;
}

int launches_tools(char *const *argv) { return names_any(argv, CLIENTS, COMPILERS); }

/* ldd would list the gate, and valgrind would check it. */
static int inspects_libraries(char *const *environment, char *const *argv, enum linkage linkage) {
  if (value_in(environment, "LD_TRACE_LOADED_OBJECTS") || value_in(environment, "VALGRIND_LAUNCHER")) return 1;
  if (linkage != LOADER || !argv || !*argv) return 0;
  for (char *const *word = argv; *word; word++)
    if (is(*word, "--list")) return 1;
  return listed("ldd", *argv);
}

/* After `su`, in a sandbox, or once a step has deleted it, the loader would complain. */
static const char *readable(const char *first_choice, const char *spare) {
  return !access(first_choice, R_OK) ? first_choice : *spare && !access(spare, R_OK) ? spare : NULL;
}

struct attachment attachment_for(char *const *environment, char *const *argv, enum linkage linkage) {
  const struct attachment none = {0};
  const char *socket = value_in(environment, VARIABLE_NAMES[SOCKET]);
  const char *library = value_in(environment, VARIABLE_NAMES[LIBRARY]);
  int has_other_wrapper = socket && !is(socket, setting(SOCKET));
  if (!attached || linkage == FOREIGN || inspects_libraries(environment, argv, linkage)) return none;
  if (library ? *library != '/' : has_other_wrapper) return none; /* turned off, or --no-gate */
  /* A static program cannot hide what we add, nor check where it passes it on. */
  if (linkage == STATIC && !launches_tools(argv)) return none;
  int needs_audit = linkage == STATIC && names_any(argv, COMPILERS, COMPILERS);
  return (struct attachment){
      readable(library ? library : setting(LIBRARY), setting(SPARE_LIBRARY)),
      needs_audit ? readable(setting(AUDIT_LIBRARY), "") : NULL,
      linkage == SANITIZED,
  };
}

size_t room_for(char *const *environment, struct attachment attachment) {
  return draft_size(environment, attachment.library, attachment.audit);
}

char **attach(char *const *environment, struct attachment attachment, void *room) {
  struct draft draft = begin_draft(environment, room);
  for (int which = 0; which < SETTING_COUNT; which++)
    if (setting_entry(which) && !value_in(environment, VARIABLE_NAMES[which]))
      put_entry(&draft, which, setting_entry(which));
  add_to_list(&draft, PRELOAD, attachment.library);
  if (attachment.audit) add_to_list(&draft, AUDIT, attachment.audit);
  if (attachment.is_sanitized) add_to_list(&draft, ASAN, ASAN_OPTION);
  return end_draft(&draft);
}

/* For a client that sends its environment to a daemon, which then starts the compilers. */
void reveal_settings(char *const *argv) {
  struct attachment attachment = attachment_for(environ, argv, STATIC);
  if (attachment.library) environ = attach(environ, attachment, allocate(room_for(environ, attachment)));
}
