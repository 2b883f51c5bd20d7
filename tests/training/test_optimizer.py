import torch

from sk_nrsde._training.optimizer import AdamW


def test_it_takes_the_steps_of_torchs_adamw():
    start, gradients, ends = torch.randn(3, 5), torch.randn(20, 3, 5), []
    for kind in (AdamW, torch.optim.AdamW):
        weights = [x.clone().requires_grad_() for x in start]
        optimizer = kind(weights, lr=0.1, weight_decay=0.3)
        for n, gradient in enumerate(gradients):
            optimizer.zero_grad()
            for weight, own in list(zip(weights, gradient, strict=True))[: n % 4]:
                weight.grad = own.clone()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        ends.append(weights)
    torch.testing.assert_close(*ends)
    assert (torch.stack(ends[0]) != start).all()
