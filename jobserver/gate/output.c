/* Holds a program's output back until it ends, so that a restart prints nothing twice.
 *
 * Once there is more than HELD_BYTES, it is passed on as it comes. The program writes to a pipe, so
 * a slow reader slows the program and costs no memory.
 */
#include "gate.h"

#include <sys/mman.h>

enum { HELD_BYTES = 2 << 20 };

struct output hold_output(int stream, int is_wanted) {
  struct output output = {.stream = stream, .reader = -1, .writer = -1};
  int ends[2];
  if (!is_wanted || isatty(stream) || fcntl(stream, F_GETFD) < 0 || pipe(ends)) return output;
  output.reader = set_aside(ends[0], F_DUPFD_CLOEXEC);
  output.writer = set_aside(ends[1], F_DUPFD_CLOEXEC);
  char *bytes = mmap(NULL, HELD_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes != MAP_FAILED) output.bytes = bytes;
  if (!output.bytes || output.writer < 0 || fcntl(output.reader, F_SETFL, O_NONBLOCK)) drop_output(&output);
  return output;
}

void drop_output(struct output *output) {
  close(output->reader);
  close(output->writer);
  if (output->bytes) munmap(output->bytes, HELD_BYTES);
  *output = (struct output){.stream = output->stream, .reader = -1, .writer = -1};
}

static int must_write(const struct output *output) { return output->is_passed_on && output->written < output->length; }

struct pollfd output_event(const struct output *output) {
  return must_write(output) ? (struct pollfd){output->stream, POLLOUT, 0} : (struct pollfd){output->reader, POLLIN, 0};
}

/* No more than a pipe is sure to take, since the stub must stay ready for the wrapper's orders. */
static void write_some(struct output *output) {
  size_t left = output->length - output->written;
  ssize_t size = write(output->stream, output->bytes + output->written, left < PIPE_BUF ? left : PIPE_BUF);
  if (size >= 0) output->written += (size_t)size;
  else if (errno != EAGAIN && errno != EINTR) output->is_lost = 1, output->written = output->length;
}

/* Returns whether there was anything. */
static int read_some(struct output *output) {
  if (output->is_passed_on) output->length = output->written = 0;
  ssize_t size = read(output->reader, output->bytes + output->length, HELD_BYTES - output->length);
  if (!size) close(output->reader), output->reader = -1;
  if (size > 0) output->length += (size_t)size;
  output->is_passed_on |= output->length == HELD_BYTES;
  output->has_shown |= must_write(output);
  return size > 0;
}

void move_output(struct output *output) {
  if (must_write(output)) write_some(output);
  else read_some(output);
}

/* For a program that has ended: takes in the rest, and writes out what is not to be held. */
void finish_output(struct output *output) {
  do
    while (must_write(output)) {
      struct pollfd event = output_event(output);
      poll(&event, 1, -1);
      write_some(output);
    }
  while (output->reader >= 0 && read_some(output));
}

int release_output(struct output *output) {
  output->is_passed_on = 1;
  finish_output(output);
  return !output->is_lost;
}
