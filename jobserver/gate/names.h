/* Knows programs by their names. Like environment.h, it calls no function. */
#pragma once
#include "environment.h"

static inline const char *base_name(const char *path) {
  const char *name = path ? path : "";
  for (const char *at = name; *at; at++)
    if (*at == '/') name = at + 1;
  return name;
}

static inline int is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/* The length of `name` less its version, as in clang-17, python3.12 and python3.14t. */
static inline size_t bare_length(const char *name) {
  size_t length = length_of(name), end = length;
  while (end && (name[end - 1] == 't' || name[end - 1] == 'd')) end--;
  if (!end || !is_digit(name[end - 1])) return length;
  while (end && (is_digit(name[end - 1]) || name[end - 1] == '.')) end--;
  return end - (end && name[end - 1] == '-');
}

static inline int begin_alike(const char *first, const char *second, size_t length) {
  while (length && first[length - 1] == second[length - 1]) length--;
  return !length;
}

/* Whether the program is in the slash-separated `list`, with any version, or with a target as in
 * aarch64-linux-gnu-ld. The wrapper has the last word on those that come to it. */
static inline int listed(const char *list, const char *path) {
  const char *name = base_name(path);
  size_t whole = length_of(name), bare = bare_length(name);
  for (size_t length; list && *list; list += length + (list[length] == '/')) {
    for (length = 0; list[length] && list[length] != '/';) length++;
    if (length == whole && begin_alike(name, list, length)) return 1;
    if (length && length <= bare) {
      const char *tail = name + bare - length;
      if (begin_alike(tail, list, length) && (tail == name || tail[-1] == '-')) return 1;
    }
  }
  return 0;
}
