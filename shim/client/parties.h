/* The ledger's rows, as rules/turns.h takes them. Thread-safe. */
#pragma once

#include "shim/arbiter/ledger.h"

/* This process, and then those that swap or wait. It is empty if memory runs out. */
struct roster {
    struct parties parties;
    int *seats;
    struct ledger ledger;
};

/* `own` stands in for this process's notice unless it is NULL. */
#define ROSTER_SCOPE(name, own) SCOPED(roster_close) struct roster name = roster_open(own)
struct roster roster_open(const struct notice *own);
void roster_close(const struct roster *roster);

/* Its newest row. Fails if it has gone. */
bool roster_read(struct roster *roster, size_t index, struct ledger_row *row);

struct party party_of(const struct ledger_row *row);
uint64_t party_gpu(struct gpu_id gpu);
