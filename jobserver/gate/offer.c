/* The offer: the word in MAKEFLAGS that tells any client where the token pool is.
 *
 * It stands after "--", where make takes it for a variable and so stays serial. A makefile could
 * still see it, and a flag that a script has appended would be lost behind it. So a make that has
 * the gate never gets it.
 */
#include "gate.h"

#define OFFER "--jobserver-auth=fifo:"

/* The first word of `text` that is `prefix` and then `rest`. */
static char *find_word(const char *text, const char *prefix, const char *rest) {
  for (const char *at = text, *end; at && *at; at++)
    if ((at == text || at[-1] == ' ') && (end = after(at, prefix)) && (end = after(end, rest)))
      if (!*end || *end == ' ') return (char *)at;
  return NULL;
}

static char *find_offer(void) { return find_word(find_word(variable("MAKEFLAGS"), "--", ""), OFFER, setting(FIFO)); }

int has_offer(void) { return find_offer() != NULL; }

/* Leaves MAKEFLAGS as it would be without us. */
void withdraw_offer(void) {
  char *flags = value_in(environ, "MAKEFLAGS"), *start = find_offer();
  if (!start) return;
  char *end = start + strlen(OFFER) + strlen(setting(FIFO));
  if (start - 3 == find_word(flags, "--", "")) start -= 3;
  if (start > flags) start--;
  memmove(start, end, strlen(end) + 1);
  if (!*flags) remove_entry(entry_for(environ, "MAKEFLAGS"));
}

void make_offer(void) {
  const char *flags = variable("MAKEFLAGS");
  char *value = allocate(strlen(flags) + strlen(setting(FIFO)) + sizeof " -- " OFFER);
  char *end = append(append(value, flags), *flags ? " " : "");
  append(append(append(end, find_word(flags, "--", "") ? "" : "-- "), OFFER), setting(FIFO));
  set_variable("MAKEFLAGS", value);
}

int makeflags_ask_for_jobs(void) {
  const char *flags = variable("MAKEFLAGS");
  return after(flags, "-j") || strstr(flags, " -j") || strstr(flags, "--jobs");
}
