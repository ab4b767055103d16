<?xml version="1.0" encoding="utf-8"?>
<testsuites name="ensdiv" tests="2" failures="0" errors="2">
  <testsuite name="ensdiv" tests="2" failures="0" errors="2">
    <testcase classname="ensdiv" name="c+d in fp16">
      <error type="inconclusive" message="inconclusive: AP on average under corruption went from 100.0% to 100.0%, a change of 0.00 pt [-50.81, +50.81] where the limit is -1 pt">Judged fp16 (simulated) against fp32.
In clean, contrast:1, the outputs of c and d in fp16 are those of fp32, bit for bit, so fp16 was not tested there. Write its logits from the model that will ship. If a member is meant to keep its precision, give the variant a name of its own, such as mixed.
inconclusive: AP on average under corruption went from 100.0% to 100.0%, a change of 0.00 pt [-50.81, +50.81] where the limit is -1 pt.
inconclusive: recall on clean images went from 100.0% to 100.0%, a change of 0.00 pt [-49.00, +49.00] where the limit is -1 pt.
inconclusive: recall on average under corruption went from 75.0% to 75.0%, a change of 0.00 pt [-49.00, +49.00] where the limit is -1 pt.
inconclusive: the joint miss rate on average went from 12.5% to 12.5%, a change of 0.00 pt [-49.00, +49.00] where the limit is +1 pt.
inconclusive: AP on clean images went from 100.0% to 100.0%, a change of 0.00% [-41.61, +71.26] where the limit is -1%.
inconclusive: AP in contrast:1 went from 100.0% to 100.0%, a change of 0.00 pt [-50.81, +50.81] where the limit is -3 pt.
inconclusive: the change in the false alarm rate on clean images is undefined.
inconclusive: the change in the false alarm rate on average is undefined.
inconclusive: the change in kappa on average is undefined.</error>
    </testcase>
    <testcase classname="ensdiv" name="the comparison is complete">
      <error type="inconclusive" message="inconclusive: In clean, contrast:1, the outputs of c and d in fp16 are those of fp32, bit for bit, so fp16 was not tested there. Write its logits from the model that will ship. If a member is meant to keep its precision, give the variant a name of its own, such as mixed." />
    </testcase>
  </testsuite>
</testsuites>
