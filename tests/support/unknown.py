from counterfoil import OutcomeUnknown


def cut_off(session, tool="send", id=None, **arguments):
    """Leave a call whose outcome is unknown, and return its result."""

    def lose_the_reply(**_):
        raise OutcomeUnknown

    return session.call(tool, lose_the_reply, arguments, id=id)
