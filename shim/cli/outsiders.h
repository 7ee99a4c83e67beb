/* The keeper's watch for programs without the preload, which cannot ask for room. When one comes to
 * a GPU (rules/turns.h), idle extents are evicted there, and idle servers are swapped out. */
#pragma once

/* Once the keeper serves. It starts a thread. */
void outsiders_start_watch(void);
