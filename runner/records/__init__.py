"""Run records: the figures of each run, without its content, kept here and on origin.

A record is derived from a run's history (build.py). On this machine the history stays, so the
record is only cached (local.py). On origin `clean` removes the history, so records have refs of
their own, under refs/baton/stats/v1/ (layout.py):

- The push that releases a run ref also creates `added/RUN-ID` (adding.py). No other writer uses
  that name, so jobs never race for it.
- When there are 50 of those, a job moves them to `archive` and replaces `index`, in one atomic push
  (packing.py). It downloads only the tips of those two. Losing that race loses nothing.

Each record names the run ref's commit, or *tip*, that it sums up. A run ref whose tip no record
names is *uncovered*: release 1.0 wrote it, a job is at work or was killed, or origin refused the
record. Readers (remote.py) derive those records from the run refs (run_refs.py), so nothing depends
on a record having been written. `index` has the covered tips and the last day's records, which is
all that the daily budget needs.
"""
