/* Tells what is merely in the pool from what clients hold in common. */
#pragma once

#include "shim/keeper/pool.h"

/* Adds a client to those that are listed. pool_drop_holder() takes it out. */
void holders_add(struct pool *pool, struct holder *holder);

/* A row for each client and GPU on which it holds anything. Returns the number that it filled. */
uint32_t holders_list(const struct pool *pool, uint64_t skip, struct holder_listing *rows,
                      uint32_t capacity);
