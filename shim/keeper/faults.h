/* The marks of models whose processes have faulted while they shared. */
#pragma once

#include "shim/keeper/pool.h"

/* Fails only if memory runs out. */
bool faults_note(struct pool *pool, const struct hello_request *client, enum fault_level level);
enum fault_level faults_level(const struct pool *pool, struct digest model);
void faults_expire(struct pool *pool);
/* Returns the number of rows that it filled. */
uint32_t faults_list(const struct pool *pool, uint64_t skip, struct fault_listing *rows,
                     uint32_t capacity);
