/* Lists folders and walks the process tree, without using the program's heap. */
#include "gate.h"

#include <dirent.h>
#include <stdint.h>

int open_listing(struct listing *listing, const char *folder) {
  listing->length = listing->cursor = 0;
  return (listing->fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0;
}

/* NULL at the end, which also closes the listing. */
const char *next_name(struct listing *listing, int *may_be_fifo) {
  if (listing->cursor >= listing->length) {
    listing->cursor = 0;
    listing->length = syscall(SYS_getdents64, listing->fd, listing->bytes, sizeof listing->bytes);
    if (listing->length <= 0) return close(listing->fd), NULL;
  }
  const struct {
    uint64_t inode, offset;
    unsigned short size;
    unsigned char type;
    char name[];
  } *entry = (const void *)(listing->bytes + listing->cursor);
  listing->cursor += entry->size;
  if (may_be_fifo) *may_be_fifo = entry->type == DT_FIFO || entry->type == DT_LNK || entry->type == DT_UNKNOWN;
  return entry->name;
}

/* A sandbox's /proc may number processes as another namespace does. */
int proc_is_ours(void) {
  char link[24] = "";
  return readlink("/proc/self", link, sizeof link - 1) > 0 && number(link) == getpid();
}

/* A stopped parent can neither start a child nor reap one, so SIGSTOP goes from the top down.
 * Other signals go from the bottom up, while each parent still holds its children's pids. */
static void signal_family(pid_t child, int signal_number) {
  if (child <= 0) return;
  if (signal_number == SIGSTOP) kill(child, SIGSTOP);
  signal_descendants(child, signal_number);
  if (signal_number != SIGSTOP) kill(child, signal_number);
}

/* Reads FOLDER/NAME/FILE. Returns whether it is there. */
static int read_below(int folder, const char *name, const char *file, char *text, size_t room) {
  char path[64];
  snprintf(path, sizeof path, "%ld/%s", number(name), file);
  int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return 0;
  ssize_t size = read(fd, text, room - 1);
  close(fd);
  text[size > 0 ? size : 0] = '\0';
  return 1;
}

/* For a kernel that lists no children: asks every process for its parent. */
static void signal_by_parent(pid_t parent, int signal_number) {
  char stat[128];
  struct listing all;
  if (!open_listing(&all, "/proc")) return;
  for (const char *name, *name_end; (name = next_name(&all, NULL));)
    if (number(name) && read_below(all.fd, name, "stat", stat, sizeof stat) && (name_end = strrchr(stat, ')')))
      if (strlen(name_end) > sizeof ") S" && number(name_end + sizeof ") S") == parent)
        signal_family((pid_t)number(name), signal_number);
}

void signal_descendants(pid_t pid, int signal_number) {
  char path[64], children[2048];
  struct listing threads;
  int has_list = 0;
  snprintf(path, sizeof path, "/proc/%ld/task", (long)pid);
  if (!open_listing(&threads, path)) return;
  for (const char *thread; (thread = next_name(&threads, NULL));) {
    if (!number(thread) || !read_below(threads.fd, thread, "children", children, sizeof children)) continue;
    has_list = 1;
    for (char *word = children, *end; (end = strchr(word, ' ')); word = end + 1)
      signal_family((pid_t)number(word), signal_number);
  }
  if (!has_list) signal_by_parent(pid, signal_number);
}
