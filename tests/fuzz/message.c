// Any bytes as one message, in both directions. A request that decodes is answered.
#include "tests/fuzz/fuzz.h"

#include "shim/keeper/requests.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static struct request request;
    static struct message reply;
    message_decode(bytes, size, &reply, TO_CLIENT);
    if (message_decode(bytes, size, &request.message, TO_KEEPER) != 0)
        return 0;
    if (request.message.header.kind == REQUEST_HELLO) {
        if (request_hello_is_valid(&request.message.body.hello))
            ASSERT_ENDS(request.message.body.hello.label);
        return 0;
    }
    struct pool pool;
    struct holder holder = {0};
    pool_init(&pool, UINT64_MAX);
    pool_add_holder(&pool, &holder);
    request.holder = &holder;
    request.message.descriptor = -1;
    request_answer(&pool, &request, &reply);
    assert(reply.header.kind == request.message.header.kind && reply.descriptor < 0);
    pool_drop_holder(&pool, &holder);
    pool_finish(&pool);
    return 0;
}
