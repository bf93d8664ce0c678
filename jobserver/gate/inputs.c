/* Finds out whether a program has consumed input that a second try could not read again.
 *
 * A compiler can be given a pipe under many names, even inside a source file, so we ask the kernel
 * and not the command line.
 */
#include "gate.h"

#include <sys/ioctl.h>
#include <sys/stat.h>

enum {
  MOST_DESCRIPTORS = 128,
  /* Bounds on the search for an #include of a fifo. Memory is short while it lasts. */
  MOST_FILES = 256,
  DEEPEST_INCLUDE = 3,
  HEAD_BYTES = 16 * 1024,
};

/* The C library's stat functions are symbols that glibc 2.17 lacks. */
int look_at(int folder, const char *path, struct stat *status) {
#ifdef SYS_newfstatat
  return !syscall(SYS_newfstatat, folder, path, status, *path ? 0 : AT_EMPTY_PATH);
#else
  return !fstatat(folder, path, status, *path ? 0 : AT_EMPTY_PATH);
#endif
}

/* A file's offset, or the bytes that wait in a pipe. */
static long mark_of(int fd) {
  int waiting = 0;
  off_t offset = lseek(fd, 0, SEEK_CUR);
  return offset >= 0 ? (long)offset : ioctl(fd, FIONREAD, &waiting) ? -1 : waiting;
}

/* What is written to a pipe and read at once leaves no mark. So we ask for a signal at each write,
 * on an open of our own, since the inherited one is shared with other processes. */
static int watch_writes(int fd) {
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  int watcher = set_aside(open(path, O_RDONLY | O_NONBLOCK), F_DUPFD_CLOEXEC);
  if (watcher < 0) return -1;
  fcntl(watcher, F_SETOWN, getpid());
  fcntl(watcher, F_SETSIG, INPUT_SIGNAL);
  fcntl(watcher, F_SETFL, O_NONBLOCK | O_ASYNC);
  return watcher;
}

static void watch(struct inputs *inputs, int fd, int is_pipe) {
  struct pollfd state = {fd, POLLIN, 0};
  int has_writer = is_pipe && !(poll(&state, 1, 0) > 0 && state.revents & POLLHUP);
  if (is_pipe && !has_writer && !mark_of(fd)) return;
  if (inputs->count == MOST_INPUTS) {
    inputs->consumed = 1;
    return;
  }
  int watcher = has_writer ? watch_writes(fd) : -1;
  inputs->consumed |= has_writer && watcher < 0;
  inputs->each[inputs->count++] = (struct input){fd, watcher, mark_of(fd)};
}

/* Notes every inherited descriptor that the program could drain. */
void watch_inputs(struct inputs *inputs) {
  struct {
    int fd, mode;
    ino_t pipe;
  } found[MOST_DESCRIPTORS];
  int count = 0;
  struct listing listing;
  struct stat status;
  *inputs = (struct inputs){.began = time(NULL), .consumed = !open_listing(&listing, "/proc/self/fd")};
  for (const char *name; listing.fd >= 0 && (name = next_name(&listing, NULL));) {
    int fd = (int)number(name);
    if (*name == '.' || fd == 1 || fd == 2 || fcntl(fd, F_GETFD) || !look_at(fd, "", &status)) continue;
    if (!S_ISFIFO(status.st_mode) && !S_ISREG(status.st_mode)) continue;
    if (count == MOST_DESCRIPTORS) inputs->consumed = 1;
    else {
      found[count].fd = fd, found[count].mode = fcntl(fd, F_GETFL) & O_ACCMODE;
      found[count++].pipe = S_ISFIFO(status.st_mode) ? status.st_ino : 0;
    }
  }
  for (int index = 0; index < count; index++) {
    /* A pipe that the program can also write to is a token pool. As input it would never end. */
    int is_pool = 0;
    for (int other = 0; found[index].pipe && other < count; other++)
      is_pool |= found[other].pipe == found[index].pipe && found[other].mode != O_RDONLY;
    if (!is_pool && found[index].mode != O_WRONLY) watch(inputs, found[index].fd, found[index].pipe != 0);
  }
}

void unwatch_inputs(struct inputs *inputs) {
  while (inputs->count) close(inputs->each[--inputs->count].watcher);
}

int inputs_moved(const struct inputs *inputs) {
  sigset_t pending;
  int moved = !sigpending(&pending) && sigismember(&pending, INPUT_SIGNAL);
  for (int index = 0; index < inputs->count; index++) moved |= mark_of(inputs->each[index].fd) != inputs->each[index].mark;
  return moved;
}

/* The path in `file`, `@file`, `-Ifolder`, `-includefile` or `--option=file`. */
static const char *path_in(const char *word) {
  const char *rest = after(word, "@");
  if (!rest) rest = after(word, "-I");
  if (!rest) rest = after(word, "-include");
  if (!rest && *word == '-') return (rest = strchr(word, '=')) ? rest + 1 : "";
  return rest ? rest : word;
}

int names_a_fifo(char **argv) {
  struct stat status;
  while (*argv && *++argv) {
    const char *path = path_in(*argv);
    if (*path && !is(path, "/dev/stdout") && look_at(AT_FDCWD, path, &status) && S_ISFIFO(status.st_mode)) return 1;
  }
  return 0;
}

static int holds_a_used_fifo(const char *folder, time_t since) {
  struct listing listing;
  struct stat status;
  int may_be_fifo, found = 0;
  if (!open_listing(&listing, folder)) return 0;
  for (const char *name; (name = next_name(&listing, &may_be_fifo));)
    if (may_be_fifo && look_at(listing.fd, name, &status))
      found |= S_ISFIFO(status.st_mode) && status.st_mtime >= since - 1;
  return found;
}

/* Follows each #include "PATH" at the head of a file, to find a fifo or a terminal in any folder. */
static int includes_a_stream(const char *path, int depth, int *files_left) {
  char text[HEAD_BYTES], included[PATH_MAX];
  struct stat status;
  if (!*path || is(path, "/dev/null") || !look_at(AT_FDCWD, path, &status)) return 0;
  if (!S_ISREG(status.st_mode)) return depth && (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode));
  int fd = depth == DEEPEST_INCLUDE || --*files_left < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return 0;
  ssize_t size = read(fd, text, sizeof text - 1);
  close(fd);
  text[size > 0 ? size : 0] = '\0';
  const char *slash = strrchr(path, '/');
  for (const char *name = text; (name = strstr(name, "include"));) {
    for (name += strlen("include"); *name == ' ';) name++;
    if (*name != '"' && *name != '<') continue;
    int folder_length = *++name == '/' || !slash ? 0 : (int)(slash + 1 - path);
    snprintf(included, sizeof included, "%.*s%.*s", folder_length, path, (int)strcspn(name, "\">\n"), name);
    if (includes_a_stream(included, depth + 1, files_left)) return 1;
  }
  return 0;
}

/* A source file may #include a fifo. Writing to one changes its time. */
int fifo_was_used_nearby(char **argv, const char *source_folder, time_t since) {
  int found = holds_a_used_fifo(".", since) || holds_a_used_fifo(source_folder, since), files_left = MOST_FILES;
  while (!found && *argv && *++argv)
    if (!after(*argv, "-L"))
      found = holds_a_used_fifo(path_in(*argv), since) || includes_a_stream(path_in(*argv), 0, &files_left);
  return found;
}
