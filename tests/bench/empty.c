/* XDP programs that do nothing, as yardsticks. */

__attribute__((section("xdp"))) int drop(void *frame)
{
	return 1;
}

__attribute__((section("xdp"))) int pass(void *frame)
{
	return 2;
}
