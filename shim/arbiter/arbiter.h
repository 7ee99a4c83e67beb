/* What the processes of one pool have in common: the directory, the lock file, the ledger, a
 * model's name, and the protocol between a client and the keeper. The library, the keeper and
 * the command all use it. shim/client and shim/keeper are the two ends of that protocol. A
 * change to a layout here needs a new version, and other versions are refused by name.
 *
 * May call: base, settings, rules.
 *
 * Lock: none. */
