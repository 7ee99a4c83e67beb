// Takes the place of a function of the library, in the tests of the check itself.
int do_nothing(void);

int do_nothing(void) {
    return 0;
}
