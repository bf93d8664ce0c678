"""--cache and --shard: a build that goes on from finished files, on one machine or many."""
