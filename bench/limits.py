"""Gives the command and the server an input past each limit, under a memory cap, and prints how soon it is refused.

Exits with 1 where a refusal is missing, does not name its limit, or takes over a second.
"""

import sys

import limits_commands
import limits_requests
from limits_trials import Trials
from programs import common_parser, marked, print_header, print_row

CASES = [*limits_commands.CASES, *limits_requests.CASES]
MOST_SECONDS = 1


def main() -> int:
    parser = common_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="the cases whose names hold one of these")
    arguments = parser.parse_args()

    print_header("Past", "The refusal says", "Seconds")
    missed = False
    with Trials(arguments.reprise.resolve()) as trials:
        for case in (case for case in CASES if any(words in case.past for words in arguments.only)):
            outcome = trials.attempt(case)
            soon = outcome.seconds <= MOST_SECONDS
            said = marked(outcome.fault or case.says, not outcome.fault)
            print_row(case.past, said, marked(f"{outcome.seconds:.2f}", soon))
            missed |= bool(outcome.fault) or not soon
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
