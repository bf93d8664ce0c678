"""The scheduler's tuned numbers, each with its reason. Times are in seconds."""

_MIB = 1 << 20

# The budget

# The margin covers what all CPUs can allocate in this time: two readings.
MARGIN_SECONDS = 0.016
# The margin's bounds, as shares of the limit. The kernel's own figures are off by up to 2%.
LEAST_MARGIN, MOST_MARGIN = 0.02, 0.15
# The most of the limit to keep for the compilers' code. They crawl once it is evicted.
MOST_CODE = 0.05
# A share of the limit below which a phase or an outside process is not what fills the memory.
NOTABLE = 0.05
# A phase that is alone is given up this close to the limit, so that the kernel need not kill it.
LAST_MARGIN = 4 * _MIB

# Readings

SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.008, 0.5
# Just under the limit, with no other phase to stop.
LAST_INTERVAL = 0.001
# From memory growing to its phase being stopped: one reading and one signal, with slack.
REACTION = 0.04
# A phase's rate of growth is taken over this long: enough readings to even out their timing.
RECENT = 0.16
# The last stretch before the limit, at the fastest growth. There we read at LAST_INTERVAL, and
# take LAST_REACTION to kill.
LAST_STRETCH, LAST_REACTION = 0.032, 0.004
# While a signal is on its way, since its phase's CPU is about to come free.
STOPPING_INTERVAL = 0.016
# A phase is read each time its age grows by this share, so that even a short curve has points.
# But not more often than YOUNG_INTERVAL, or tiny files would cost more to watch than to compile.
INTERVAL_PER_AGE, YOUNG_INTERVAL = 1 / 8, 0.032
# How many readings to fit in before memory is full: at today's growth, which may double twice,
# and at the fastest possible.
READINGS_UNTIL_FULL, READINGS_AT_FULL_SPEED = 4, 2

# Forecasts

# How far a phase may stray from its model, in pace and in size, before the model is dropped.
PACE_RANGE, SIZE_RANGE = 1.6, 1.3
# A phase at its model's peak or end is taken to be this far on the way to its own.
NEARLY_THERE = 0.94
# Above this share of its peak, a phase that never gives memory back is placed by its age.
PLATEAU = 0.9
# From this far up its climb, a phase's own pace and size count in full. Early ones are noisy.
TRUSTED_FROM = 0.5
# A peak says something about another only if it is at least this share of it.
COMPARABLE = 0.5
# With no model, the growth of the last third of a phase's age goes on for this share of its age.
TREND_BEHIND, TREND_AHEAD = 1 / 3, 0.7
# The least age that a trend assumes, so that a new phase is not forecast to end at once.
SHORTEST_TREND = 0.02
# The share of its peak that a tool takes back after giving it up. cicc's second climb is its
# optimiser, and on a first build nothing else foretells it.
REGROWTH = {"cicc": 0.35}
# A running phase is a model for those that are this many times younger. Its curve is drawn again
# each time it gets that much older.
FURTHER_ALONG = 1.1
# Bounds on what is kept, so that neither memory nor a decision's cost grows with the build.
MOST_FAMILIES, MOST_EXAMPLES, MOST_GIANTS = 2048, 24, 8
# The job of a waiting phase gets a new forecast once this many times as many phases have finished.
MORE_EXAMPLES = 1.2
# This many waiting jobs get a new forecast this often, so that a decision's cost is bounded.
ASSESSED_AT_ONCE, ASSESS_SECONDS = 16, 0.025

# Admission

# A ninja shows us this many jobs at once: enough to find light ones behind a run of heavy ones.
LOOK_AHEAD_PER_CPU, LEAST_LOOK_AHEAD = 4, 64
# Seconds of urgency for each second waited, so that a short phase is not starved.
AGING = 0.1
# Phases of which nothing is known get this share of the budget together, for this long.
BLIND_SHARE, BLIND_SECONDS = 0.5, 1.0
# With this many times the room for every peak, new forecasts would only cost time.
ROOMY = 2
# A decision tries no more phases once it has refused this many, so that its cost is bounded.
MOST_REFUSALS = 48
# The share of the budget that forecasts may fill. A plan with no slack ends in pauses, which upset
# the rest of the plan.
PLANNED, PLANNED_WITHOUT_HISTORY = 0.97, 0.94
# Beside a single phase, a second starts early. At worst it is paused, which holds nothing else up.
PLANNED_IN_A_PAIR = 1.1
# The search for the time at which a refused phase will fit: the first delay as a share of its
# length, the factor to the next, and how many to try. They reach about four times its length.
FIRST_DELAY, NEXT_DELAY, MOST_DELAYS = 1 / 32, 1.5, 12
# A job is kept back once this many phases for each CPU wait for memory, and it is nearly as heavy
# as they are. Its early phases would only take memory from them.
BACKLOG_PER_CPU, AS_HEAVY = 0.25, 0.8

# Pauses and restarts

# While the phases hold less than this share of the budget, none is worth pausing.
WORTH_A_LOOK = 0.25
# A phase is still growing if its peak is this share above its size: a curve's own tolerance.
GROWING = 0.04
# A peak differs by up to this share between two runs of one file, so keep that much more room.
PEAK_ERROR = 0.04
# Forecasts wobble, so their sum may pass the budget by this much before a phase is paused early.
SLACK_TO_GO_ON, SLACK_TO_RESUME = 1.1, 1.05
# A paused phase needs this many times the room to resume, or it would stop at the next reading.
STEPS_TO_RESUME = 2
# A second of lost work is as bad as this many seconds of an idle CPU, which others could use.
WASTE_WEIGHT = 2
# A step this young may well be about to end. An older one may never end.
BRIEF_STEP = 1.0
# The build is jammed when this share of the started phases, and at least this many, are paused.
JAMMED_SHARE, LEAST_JAMMED = 0.5, 3
# In a jam, a phase is restarted once it has been paused for this share of the work it would lose.
IDLE_PER_AGE = 0.5
# A phase that we have restarted this often waits until it can run alone.
MOST_RESTARTS = 4
# Once more than this share of the work has been lost, each further 1% keeps this many percent of
# the budget unplanned, up to a bound.
TOLERATED_WASTE, RESERVE_PER_WASTE, MOST_RESERVE = 0.05, 4, 0.4
# This many restarts keep nothing unplanned: a first build needs one to learn how large files get.
TOLERATED_RESTARTS = 1

# Retries

# A phase that the kernel killed more often than this will not fit on the next try either.
MOST_KERNEL_KILLS = 2
# Nor will one that was alone and held this share of the limit.
NEARLY_ALL = 0.85
# A phase that died between two readings held more than we saw. Expect this many times as much.
GROWTH_UNSEEN = 1.5

# Processes outside the build

# They press on us when they hold this share of the limit, and this share of the margin is left.
OUTSIDE_SHARE, NEARLY_GONE = 0.1, 0.5
# A change in the budget of less than this share does not mean that they are giving memory back.
BUDGET_WOBBLE = 0.1
# For this long after a larger change, the whole margin is kept: they may be growing too.
SETTLE_SECONDS = 2.0
# A phase that made way again waits a random time, up to this many times its age for each try.
BACK_OFF = 2
# How long to wait for memory that others hold and do not give up.
PATIENCE = 30.0
# How often one phase makes way for them.
MOST_YIELDS = 12
# A phase that made way goes on once the budget is this many times what was too little.
ROOM_TO_RETRY = 1.25

# Parallelism that the build did not ask for

# The share of the budget that it may put into memory which we cannot take back.
UNRECOVERABLE_SHARE = 0.05
# The share that temporaries on tmpfs may hold before only the jobs that own them go on.
TEMPORARIES_SHARE = 0.25

# Stalls

# How long every job must have been blocked. Ordinary waits for a pipe or a lock are shorter.
STALL_SECONDS = 1.5
# The same, when starting one more job did not end the stall.
STALL_AGAIN_SECONDS = 0.3
# A job that polls looks like one that takes short naps, so it gets much longer.
POLLING_SECONDS = 20.0

# Slots

# How many jobs may wait for memory, for each CPU, while lighter jobs use their slots. After an
# error, make finishes them all before it exits.
LENT_PER_CPU, LEAST_LENT = 2, 2
