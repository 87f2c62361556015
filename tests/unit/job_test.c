/* What a launcher and its ranks use of a job, with no context. */
#include "support/unit.h"

static void mail_and_claims_check_their_arguments(void **state)
{
    xrun_job *job = NULL;
    char text[4] = "";
    assert_ok(xrun_job_create(3, &job));
    assert_fails(xrun_job_send(job, 1, 2, "a", 1), XRUN_ERROR_ARGUMENT, "between rank 0 and another");
    assert_fails(xrun_job_recv(job, 3, 0, text, 1), XRUN_ERROR_ARGUMENT, "not from 3 to 0");
    assert_false(xrun_job_poll(job, 2, 0, 0));
    assert_ok(xrun_job_send(job, 2, 0, "abc", 3));
    xrun_job_rank_ended(job, 2, true);
    assert_ok(xrun_job_recv(job, 2, 0, text, 3));
    assert_string_equal(text, "abc");
    assert_fails(xrun_job_recv(job, 2, 0, text, 1), XRUN_ERROR_PEER, "rank 2 has ended");
    assert_int_equal(xrun_job_claim(job, 1, 0), 0);
    assert_int_equal(xrun_job_claim(job, 1, 5), 5);
    assert_int_equal(xrun_job_claim(job, 1, 6), 5);
    assert_int_equal(xrun_job_claim(job, XRUN_JOB_CLAIMS, 6), 0);
    xrun_job_destroy(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(mail_and_claims_check_their_arguments)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
