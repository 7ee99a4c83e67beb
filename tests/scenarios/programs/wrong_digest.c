// A twin that makes the digest kernel one that the driver has compiled wrongly: it gives no result.
void cusim_kernel_weightpool_digest(void **params);

void cusim_kernel_weightpool_digest(void **params) {
    (void)params;
}
