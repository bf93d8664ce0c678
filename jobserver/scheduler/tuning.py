"""The scheduler's tuned numbers, each with its reason. Times are in seconds."""

# The budget

# The margin's bounds, as shares of the limit. The kernel's own figures are off by up to 2%.
LEAST_MARGIN, MOST_MARGIN = 0.02, 0.15
# A small share of the limit. A phase below it is not what fills the memory. No more than this is
# kept for the compilers' code, or risked on jobs that the build would not have run at once.
NOTABLE = 0.05
# A phase that is alone is given up this many bytes below the limit, before the kernel kills it.
LAST_MARGIN = 4 << 20
# Processes outside the build, or temporaries on tmpfs, are in our way from these shares.
OUTSIDE_SHARE, TEMPORARIES_SHARE = 0.1, 0.25

# Readings

# The margin covers what all CPUs can allocate in two of the shortest.
SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.008, 0.5
# Just under the limit, with no other phase to stop.
LAST_INTERVAL = 0.001
# From memory growing to its phase being stopped: one reading and one signal, with slack.
REACTION = 0.04
# A phase's rate of growth is taken over this long: enough readings to even out their timing.
RECENT = 0.16
# A phase is read each time its age grows by this share, so that even a short curve has points.
INTERVAL_PER_AGE = 1 / 8

# Forecasts

# How far a phase may stray from its model, in pace and in size, before the model is dropped.
PACE_RANGE, SIZE_RANGE = 1.6, 1.3
# A phase at its model's peak or end is taken to be this far on the way to its own.
NEARLY_THERE = 0.94
# Above this share of its peak, a phase that never gives memory back is placed by its age.
PLATEAU = 0.9
# A peak differs by up to this share between two runs of one file.
PEAK_ERROR = 0.04
# A peak or a time is like another only if it is at least this share of it.
COMPARABLE = 0.5
# With no model, the growth of the last third of a phase's age goes on for this share of its age.
TREND_AHEAD = 0.7
# A running phase is a model for those that are this many times younger. Forecasts that rest on it
# are made again each time it gets that much older.
FURTHER_ALONG = 1.1
# A phase that died between two readings held more than we saw. Expect this many times as much.
GROWTH_UNSEEN = 1.5
# Phases of which nothing is known get this share of the budget together, for this long.
BLIND_SHARE, BLIND_SECONDS = 0.5, 1.0
# So that our own memory does not grow with the build.
MOST_FAMILIES = 2048

# The plan

# Each span of the timeline begins this many times as late as the one before.
SPAN_GROWTH = 1.07
# The share of the budget that forecasts may fill when a phase starts. A plan with no room to spare
# ends in pauses, which upset the rest of it.
PLANNED = 0.98
# Beside a single phase, a second starts if it has room for this share of its peak.
HEAD_START = 0.5
# Forecasts may grow to this many times the budget before a phase is paused.
SLACK = 1.1
# The search for a later reservation: the first delay as a share of the curve's length, and how
# many spans lie between two tries.
FIRST_DELAY, SPANS_PER_TRY = 1 / 32, 5
# Bounds on a decision's cost: how many phases get a later reservation, how many may be refused,
# and how many waiting jobs get a new forecast.
MOST_RESERVED, MOST_REFUSALS, ASSESSED_AT_ONCE = 1, 48, 24

# The guard

# A second of lost work is as bad as this many seconds of an idle CPU, which others could use.
WASTE_WEIGHT = 2
# The build is jammed when half of the started phases, and at least this many, are paused.
LEAST_JAMMED = 3
# A phase that we have restarted this often, or that the kernel has, waits until it can run alone.
MOST_RESTARTS, MOST_KERNEL_KILLS = 4, 2
# After outside processes have taken or freed much memory, the whole margin is kept for this long.
SETTLE_SECONDS = 2.0
# How long to wait for memory that they hold and do not give up.
PATIENCE = 30.0
# A phase that made way for them goes on once the budget is this many times what was too little.
ROOM_TO_RETRY = 1.25

# Stalls

# How long every job must have been blocked. Ordinary waits for a pipe or a lock are shorter.
STALL_SECONDS = 1.5
# A job that polls looks like one that takes short naps, so it gets much longer.
POLLING_SECONDS = 20.0

# Slots

# A ninja shows us this many jobs, and four for each CPU: enough to find light ones behind heavy.
LEAST_LOOK_AHEAD = 64
# How many jobs may wait for memory, for each CPU, while lighter jobs use their slots. After an
# error, make finishes them all before it exits.
LENT_PER_CPU = 2
# A lent slot is for work that is under this share of what waits for memory.
LIGHTER = 0.8
