/* What every function of an assignment uses. */

/* An element at any byte of a memory. */
#define AT(type, pointer) (((struct __attribute__((packed)) { type value; } *)(pointer))->value)

/* Why an access fails. */
enum { OUTSIDE = 1, UNWRITTEN };
