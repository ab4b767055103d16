<?xml version="1.0" encoding="utf-8"?>
<testsuites name="ensdiv" tests="1" failures="0" errors="1">
  <testsuite name="ensdiv" tests="1" failures="0" errors="1">
    <testcase classname="ensdiv" name="a+b in int8">
      <error type="inconclusive" message="inconclusive: top-1 on clean images went from 66.7% to 66.7%, a change of 0.00% [-35.35, +54.67] where the limit is -1%">Judged int8 (simulated) against fp32.
inconclusive: top-1 on clean images went from 66.7% to 66.7%, a change of 0.00% [-35.35, +54.67] where the limit is -1%.
inconclusive: top-1 on average under corruption went from 40.0% to 40.0%, a change of 0.00 pt [-26.13, +26.13] where the limit is -1 pt.
inconclusive: top-1 in contrast:4 went from 80.0% to 80.0%, a change of 0.00 pt [-26.13, +26.13] where the limit is -2 pt.
inconclusive: top-1 in negative:1 went from 0.0% to 0.0%, a change of 0.00 pt [-26.13, +26.13] where the limit is -2 pt.
inconclusive: joint error on average went from 48.9% to 46.7%, a change of -2.22 pt [-28.69, +24.25] where the limit is +1 pt.
inconclusive: 0/1 diversity on average went from 0.0111 to 0.0111, a change of 0.0% [-100.0, +inf] where the limit is +/-15%.
inconclusive: CE diversity on average went from 0.0009 to 0.0009, a change of +3.1% [-100.0, +inf] where the limit is +/-15%.
inconclusive: the change in kappa on average is undefined.</error>
    </testcase>
  </testsuite>
</testsuites>
