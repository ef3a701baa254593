"""Few-shot examples for each action. A small model follows them better than an instruction."""

# ruff: noqa: E501

from penline_models.api import RewriteExample


def _parse_examples(text: str) -> tuple[RewriteExample, ...]:
    """Parse blocks of an optional instruction line, a source line and a rewritten line."""
    blocks = (block.splitlines() for block in text.strip().split("\n\n"))
    return tuple(
        RewriteExample(instruction="".join(instruction_lines), text=source, rewritten=rewritten)
        for *instruction_lines, source, rewritten in blocks
    )


FIX = _parse_examples("""
Yesterday my brother buyed two ticket for concert, but he dont told to me.
Yesterday my brother bought two tickets for the concert, but he didn't tell me.

The `retry` option is ignored when the server runs in batch mode [1].
The `retry` option is ignored when the server runs in batch mode [1].

in my opinion the peoples who lives in big city has more oportunities for find a job
In my opinion, people who live in big cities have more opportunities to find a job.

Their is many reason why childrens should to learn a foriegn langage at the school.
There are many reasons why children should learn a foreign language at school.

If you will not take care about your health it become very difficult work every days.
If you do not take care of your health, it becomes very difficult to work every day.

For example when i was student i am not interesting in informations of history becuase its boring.
For example, when I was a student, I was not interested in information about history because it was boring.
""")

SHORTEN = _parse_examples("""
Due to the fact that the server was not available at that point in time, we made the decision to put off the launch.
Because the server was not available, we put off the launch.

It is important to note that the `cache` folder can, in most cases, be deleted without causing any problems at all.
The `cache` folder can usually be deleted without problems.

There are 3 separate things that Maria would really like us to take a look at before the end of the week.
Maria wants us to look at 3 things this week.

The results that we obtained in the course of our experiments seem to be in agreement with earlier work [1].
Our results seem to agree with earlier work [1].
""")

EXPAND = _parse_examples("""
The launch was late because tests failed.
The launch took place later than we had planned, because some of the tests failed and the problems had to be dealt with first.

Run `setup` once.
You need to run `setup` one time, and after that there is no need to run it again.

Maria found 3 errors in the report.
When Maria went through the report, she found that it contained 3 errors that needed attention.
""")

SIMPLIFY = _parse_examples("""
The cathedral, which was constructed in 1240, is situated adjacent to the river and attracts numerous visitors annually.
The cathedral was built in 1240. It is next to the river. Many people visit it each year.

He subsequently relocated to Lisbon, where he was employed as a translator until his retirement.
He later moved to Lisbon. He worked there as a translator until he retired.

The species is predominantly nocturnal and feeds on a wide variety of insects.
The species is mostly active at night. It eats many kinds of insects.

Utilization of the `sync` command is not recommended, as it may result in the loss of data.
Do not use the `sync` command. You may lose data.

Originally intended as a temporary measure, the regulation remained in effect for approximately two decades.
The rule was meant to last a short time. It lasted for about twenty years.
""")

PARAPHRASE = _parse_examples("""
We put off the launch because the server was not available.
Since the server could not be reached, we delayed the launch.

You can delete the `cache` folder whenever you like.
The `cache` folder may be removed at any time.

Maria found 3 mistakes while she was reading the report.
As she went through the report, Maria spotted 3 errors.

Our results agree with earlier work [1], although the effect is smaller.
The findings are in line with previous research [1], but the effect is weaker.
""")

FORMAL = _parse_examples("""
Hey, we can't make it on Monday, so let's push the meeting back a bit.
We are unable to attend on Monday, and we therefore propose postponing the meeting.

The `sync` command is kind of broken, but we're gonna fix it soon.
The `sync` command does not work correctly; however, we intend to repair it shortly.

Maria looked into it and found 3 pretty big problems.
Maria investigated the matter and identified 3 significant problems.

Thanks a lot for the help, and let me know if you need anything else!
Thank you very much for your assistance. Please inform me if you require anything further.
""")
CASUAL = tuple(RewriteExample(text=example.rewritten, rewritten=example.text) for example in FORMAL)

INSTRUCTED = _parse_examples("""
Make it more polite
Send me the `config` file. I need it now.
Could you please send me the `config` file? I need it as soon as possible.

Use the active voice
The report was written by the auditors, and it was approved by the board.
The auditors wrote the report, and the board approved it.

Rewrite this so that it is cheerful and excited
The update is out, and it fixes 3 bugs.
Great news: the update is finally out, and it fixes 3 pesky bugs!

Rewrite this so that it is scholarly and cautious
People who sleep more remember more.
The evidence suggests that people who sleep longer tend to remember more.

Rewrite this so that it is gloomy and weary
We run `sync` every morning before work.
Every dreary morning, before yet another day of work, we run `sync` again.
""")
