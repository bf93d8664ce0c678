/* The gate: a library that LD_PRELOAD loads into every process of a build.
 *
 * It holds no policy. It decides cheaply whether its process matters, describes it to the
 * wrapper, and does as it is told. protocol.py lists the messages.
 *
 * It loads into everything, so it prints nothing, interposes only the functions that start a
 * program, and calls only functions that both glibc 2.17 and musl have.
 */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "environment.h"
#include "names.h"

#define EXPORTED __attribute__((visibility("default")))

/* A program built with AddressSanitizer refuses to start under any preload without this. */
#define ASAN_OPTION "verify_asan_link_order=0"

enum {
  PACKET_BYTES = 192 * 1024, /* MAX_PACKET in protocol.py */
  /* Clear of the numbers that programs reuse, and below the 1024 that make's select() allows. */
  FIRST_QUIET_FD = 100,
  MOST_INPUTS = 16,
};

struct packet {
  char *bytes;
  size_t length, cursor;
};

struct process {
  int argc;
  char **argv;
  char exe[PATH_MAX];
  int wrapper;     /* the connection */
  int sees_folder; /* the run's folder is the wrapper's own, and so are the fifos in it */
  struct packet packet;
};

/* How the wrapper wants the program run. */
struct orders {
  int watched, is_phase, is_isolated, joins, relays, hold_output[3];
  const char *source_folder; /* set if the program may be restarted */
  char **new_argv;
};

/* settings.c */
int load_settings(void);
void hide_what_we_added(void);
const char *setting(enum variable which);
char *setting_entry(enum variable which);
const char *variable(const char *name);
void set_variable(const char *name, const char *value);
void *allocate(size_t size);
char *copy_of(const char *text);

/* elf.c */
enum linkage { ORDINARY, STATIC, LOADER, SANITIZED, FOREIGN };
enum linkage linkage_of(const char *program, int search_path);
int is_written_in_go(void);
void *next_definition(const char *name, int wants_old_version);

/* attach.c */
struct attachment {
  const char *library, *audit; /* NULL for what the program is not to get */
  int is_sanitized;
};
void keep_attached(void);
int launches_tools(char *const *argv);
struct attachment attachment_for(char *const *environment, char *const *argv, enum linkage linkage);
size_t room_for(char *const *environment, struct attachment attachment);
char **attach(char *const *environment, struct attachment attachment, void *room);
void reveal_settings(char *const *argv);

/* spawn.c */
void find_real_functions(void);

/* offer.c */
int has_offer(void);
void withdraw_offer(void);
void make_offer(void);
int makeflags_ask_for_jobs(void);

/* packet.c */
void connect_to_wrapper(struct process *self);
int set_aside(int fd, int command);
struct packet *begin(struct process *self, const char *verb);
void put(struct packet *packet, const char *field);
void put_number(struct packet *packet, long value);
int send_packet(struct process *self);
const char *receive(struct process *self);
const char *next_field(struct packet *packet);
struct orders follow_orders(struct process *self);
static inline int is(const char *verb, const char *expected) { return verb && !strcmp(verb, expected); }

/* proc.c */
struct listing {
  int fd;
  long length, cursor;
  _Alignas(8) char bytes[2048];
};
int open_listing(struct listing *listing, const char *folder);
const char *next_name(struct listing *listing, int *may_be_fifo);
int proc_is_ours(void);
void signal_descendants(pid_t pid, int signal_number);

/* inputs.c */
#define INPUT_SIGNAL SIGURG /* ignored by default, so a late one does no harm */
struct inputs {
  int count, consumed;
  time_t began;
  struct input {
    int fd, watcher;
    long mark;
  } each[MOST_INPUTS];
};
struct stat;
int look_at(int folder, const char *path, struct stat *status);
void watch_inputs(struct inputs *inputs);
void unwatch_inputs(struct inputs *inputs);
int inputs_moved(const struct inputs *inputs);
int names_a_fifo(char **argv);
int fifo_was_used_nearby(char **argv, const char *source_folder, time_t since);

/* output.c */
struct output {
  int stream, reader, writer;
  char *bytes; /* NULL if the program writes straight to the stream */
  size_t length, written;
  int is_passed_on, has_shown, is_lost;
};
struct output hold_output(int stream, int is_wanted);
void drop_output(struct output *output);
struct pollfd output_event(const struct output *output);
void move_output(struct output *output);
void finish_output(struct output *output);
int release_output(struct output *output);

/* park.c */
const char *receive_or_park(struct process *self);
int take_over_parked(struct process *self);

/* isolate.c */
_Noreturn void exec_isolated(const struct process *self);

/* stub.c */
_Noreturn void die_of(int signal_number);
void become_spawner(void);
void run_watched(struct process *self, struct orders orders);
