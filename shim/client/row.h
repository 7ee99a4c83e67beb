/* This process's row of the ledger. Thread-safe. */
#pragma once

#include "shim/arbiter/ledger.h"

/* Takes a seat. The row is written from then on. */
bool row_join(const struct directory *directory, struct failure *failure);
void row_leave(void);
/* Its index, which changes if the directory is replaced. */
int row_seat(void);
/* Whether the directory was found deleted or replaced a moment ago, which has had its line. */
bool row_was_just_reseated(void);

void row_copy(struct ledger_row *copy);

/* Declares a pointer to the row, which is written to the ledger at the end of the block. */
#define ROW_SCOPE(name) SCOPED(row_scope_end) struct ledger_row *const name = row_scope_begin()
struct ledger_row *row_scope_begin(void);
void row_scope_end(struct ledger_row *const *scope);
