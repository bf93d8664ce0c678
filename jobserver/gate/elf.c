/* Reads ELF files: a program that is about to start, and the libraries that are loaded. */
#include "gate.h"

#include <link.h>

enum {
  MOST_SEGMENTS = 24,
  MOST_TAGS = 48,
  IS_PROGRAM_FLAG = 0x08000000, /* DF_1_PIE, which old headers lack */
  OPEN_FLAGS = O_RDONLY | O_CLOEXEC | O_NONBLOCK,
};

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden"))); /* the gate's own header */

__attribute__((noinline)) static int open_program(const char *name, int search_path) {
  if (!search_path || strchr(name, '/')) return open(name, OPEN_FLAGS);
  char path[512];
  const char *folder = environ ? value_in(environ, "PATH") : NULL;
  for (folder = folder ? folder : "/bin:/usr/bin"; *folder; folder += *folder == ':') {
    size_t length = strcspn(folder, ":");
    if (length + strlen(name) + 2 <= sizeof path) {
      memcpy(path, folder, length);
      append(append(path + length, length ? "/" : ""), name);
      if (!access(path, X_OK)) return open(path, OPEN_FLAGS);
    }
    folder += length;
  }
  return -1;
}

/* The sanitizer's runtime is always the first library that such a program needs. */
static int needs_asan(int fd, const ElfW(Phdr) *segments, int count, const ElfW(Dyn) *tags) {
  ElfW(Addr) name = 0;
  char library[24] = "";
  if (tags[0].d_tag != DT_NEEDED) return 0;
  for (int index = 0; index < MOST_TAGS && tags[index].d_tag; index++)
    if (tags[index].d_tag == DT_STRTAB) name = tags[index].d_un.d_ptr + tags[0].d_un.d_val;
  for (const ElfW(Phdr) *segment = segments; name && segment < segments + count; segment++)
    if (segment->p_type == PT_LOAD && name - segment->p_vaddr < segment->p_filesz)
      if (pread(fd, library, sizeof library - 1, (off_t)(name - segment->p_vaddr + segment->p_offset)) < 0) return 0;
  return after(library, "libasan.") || after(library, "libclang_rt.asan");
}

/* The loader has no loader of its own either, but it is a library. */
static int is_library(const ElfW(Ehdr) *header, const ElfW(Dyn) *tags) {
  for (int index = 0; index < MOST_TAGS && tags[index].d_tag; index++)
    if (tags[index].d_tag == DT_FLAGS_1 && tags[index].d_un.d_val & IS_PROGRAM_FLAG) return 0;
  return header->e_type == ET_DYN;
}

__attribute__((noinline)) static enum linkage read_linkage(int fd) {
  ElfW(Ehdr) header;
  ElfW(Phdr) segments[MOST_SEGMENTS];
  ElfW(Dyn) tags[MOST_TAGS] = {0};
  if (pread(fd, &header, sizeof header, 0) != sizeof header || memcmp(header.e_ident, ELFMAG, SELFMAG)) return ORDINARY;
  if (header.e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] || header.e_machine != __ehdr_start.e_machine)
    return FOREIGN;
  int count = header.e_phnum < MOST_SEGMENTS ? header.e_phnum : MOST_SEGMENTS, has_loader = 0;
  size_t size = (size_t)count * sizeof *segments;
  if (pread(fd, segments, size, (off_t)header.e_phoff) != (ssize_t)size) return ORDINARY;
  for (const ElfW(Phdr) *segment = segments; segment < segments + count; segment++) {
    has_loader |= segment->p_type == PT_INTERP;
    if (segment->p_type == PT_DYNAMIC && pread(fd, tags, sizeof tags, (off_t)segment->p_offset) < 0) return ORDINARY;
  }
  if (!has_loader) return is_library(&header, tags) ? LOADER : STATIC;
  return needs_asan(fd, segments, count, tags) ? SANITIZED : ORDINARY;
}

/* For a script, the interpreter that it names. */
__attribute__((noinline)) static int open_what_runs(int fd) {
  char line[256] = "";
  if (fd < 0 || pread(fd, line, sizeof line - 1, 0) < 2 || !after(line, "#!")) return fd;
  char *path = line + 2 + strspn(line + 2, " \t");
  path[strcspn(path, " \t\n")] = '\0';
  close(fd);
  return open(path, OPEN_FLAGS);
}

/* ORDINARY also for what cannot be read. */
enum linkage linkage_of(const char *program, int search_path) {
  int fd = program ? open_what_runs(open_program(program, search_path)) : -1;
  if (fd < 0) return ORDINARY;
  enum linkage linkage = read_linkage(fd);
  close(fd);
  return linkage;
}

static int has_go_note(struct dl_phdr_info *program, size_t size, void *found) {
  (void)size;
  for (const ElfW(Phdr) *segment = program->dlpi_phdr; segment < program->dlpi_phdr + program->dlpi_phnum; segment++) {
    const char *note = (const char *)(program->dlpi_addr + segment->p_vaddr), *end = note + segment->p_filesz;
    while (segment->p_type == PT_NOTE && segment->p_align <= 4 && note + sizeof(ElfW(Nhdr)) + 4 <= end) {
      const ElfW(Nhdr) *header = (const void *)note;
      *(int *)found |= !memcmp(header + 1, "Go", 3);
      note += sizeof *header + (header->n_namesz + 3ul) / 4 * 4 + (header->n_descsz + 3ul) / 4 * 4;
    }
  }
  return 1; /* the program comes first, and its libraries do not matter */
}

int is_written_in_go(void) {
  int found = 0;
  dl_iterate_phdr(has_go_note, &found);
  return found;
}

struct search {
  const char *name;
  int wants_old_version, is_past_the_gate;
  void *found;
};

/* glibc has added the library's base to the addresses in its dynamic section; musl has not. */
static const void *table(const struct dl_phdr_info *library, ElfW(Sxword) tag) {
  for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
    if (segment->p_type != PT_DYNAMIC) continue;
    for (const ElfW(Dyn) *entry = (const void *)(library->dlpi_addr + segment->p_vaddr); entry->d_tag; entry++)
      if (entry->d_tag == tag)
        return (const void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < library->dlpi_addr ? library->dlpi_addr : 0));
  }
  return NULL;
}

static void *definition_in(const struct dl_phdr_info *library, const char *name, int wants_old_version) {
  const ElfW(Sym) *symbols = table(library, DT_SYMTAB);
  const ElfW(Half) *versions = table(library, DT_VERSYM);
  const char *names = table(library, DT_STRTAB);
  const Elf32_Word *gnu = table(library, DT_GNU_HASH), *classic = table(library, DT_HASH), *chain = NULL;
  Elf32_Word index = 0, end = classic ? classic[1] : 0, hash = 5381;
  if (gnu && gnu[0]) {
    const Elf32_Word *buckets = gnu + 4 + gnu[2] * (sizeof(ElfW(Addr)) / 4);
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    index = buckets[hash % gnu[0]], end = index ? UINT_MAX : 0, chain = buckets + gnu[0];
  }
  void *found = NULL;
  for (; index < end; index++) {
    int is_old_version = versions && versions[index] & 0x8000;
    int is_wanted = is_old_version ? wants_old_version : !found;
    if (symbols[index].st_shndx != SHN_UNDEF && is_wanted && is(names + symbols[index].st_name, name))
      found = (void *)(library->dlpi_addr + symbols[index].st_value);
    if (chain && chain[index - gnu[1]] & 1) break;
  }
  return found;
}

static int search_library(struct dl_phdr_info *library, size_t size, void *argument) {
  struct search *search = argument;
  (void)size;
  if (search->is_past_the_gate) search->found = definition_in(library, search->name, search->wants_old_version);
  search->is_past_the_gate |= library->dlpi_addr == (ElfW(Addr))&__ehdr_start;
  return search->found != NULL;
}

/* As dlsym(RTLD_NEXT, name). Before glibc 2.34 that is in libdl, which most programs do not load. */
void *next_definition(const char *name, int wants_old_version) {
  struct search search = {name, wants_old_version, 0, NULL};
  dl_iterate_phdr(search_library, &search);
  return search.found;
}
