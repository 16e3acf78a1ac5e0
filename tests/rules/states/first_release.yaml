# first_release.state and the start of first_release.journal were written under these rules at 2027-01-04T00:00:00Z, by a
# version that kept key overrides in a rule's main table and gave limits no ids in the journal.
# In the state: user a had an operator's limit of 100/day on `bucket`, and had used 90 of it.
# In the journal: user slow took five places in `queue`, and the third was cancelled, which left a gap.
rules:
  - {name: bucket, match: {to: bucket}, key: [user], algorithm: token-bucket, rate: 10/day}
  - {name: queue, match: {to: queue}, key: [user], algorithm: leaky-bucket, rate: 10/min, overrides: {slow: 10/10h}}
