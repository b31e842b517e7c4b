from benchmarks import tokens


def test_pieces_are_words_numbers_and_punctuation():
    assert tokens.count_pieces("wall: (-1,2000)") == len(
        ["wall", ":", " (-", "1", ",", "200", "0", ")"]
    )


def test_compression_saves_map_tokens_and_no_calls():
    found = tokens.measure(tokens.Options(tasks=("LockedRoom",), episodes=1))
    short_map, long_map, short_all, long_all, calls, same_calls = (each.median for each in found)
    assert short_map < long_map / 2 < short_all < long_all
    assert calls == same_calls > 4
